// Labels only ever reach the page through textContent.
for (const map of document.querySelectorAll(".map")) {
  const [svg, input, output, tip] = ["svg", "input", "output", ".tip"].map((part) => map.querySelector(part));
  const labels = JSON.parse(map.querySelector("script").textContent);
  const points = [...svg.querySelectorAll("#points use")].map((mark, i) => (
    { mark, label: labels[i], x: +mark.getAttribute("x"), y: +mark.getAttribute("y") }
  ));
  const names = svg.appendChild(document.createElementNS(svg.namespaceURI, "g"));

  // Names as many of the points as fit without overlapping.
  function name(chosen) {
    names.replaceChildren();
    const taken = [];
    for (const { label, x, y } of chosen) {
      const short = label.length > 28 ? `${[...label].slice(0, 27).join("")}…` : label;
      const width = 4.4 * short.length + 8;
      if (taken.some((t) => Math.abs(t.y - y) < 14 && x < t.x + t.width && t.x < x + width)) continue;
      if (taken.push({ x, y, width }) > (labels[0].length > 20 ? 40 : 220)) break;
      const text = names.appendChild(document.createElementNS(svg.namespaceURI, "text"));
      text.setAttribute("x", Math.min(x + 3, svg.viewBox.baseVal.width - width));
      text.setAttribute("y", y - 3);
      text.textContent = short;
    }
  }

  function search() {
    const query = input.value.trim().toLowerCase();
    const matches = points.filter((point) => point.label.toLowerCase().includes(query));
    const found = new Set(query ? matches : []);
    for (const point of points) point.mark.classList.toggle("match", found.has(point));
    map.classList.toggle("searching", query !== "");
    output.textContent = query ? `${matches.length} found` : "";
    name(query ? matches.sort((a, b) => a.label.length - b.label.length) : points);
  }

  function hover(event) {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(point.x - at.x, point.y - at.y);
    // Among points that overlap, one that the search found comes first.
    const rank = (point) => distance(point) - (point.mark.classList.contains("match") ? 4 : 0);
    const nearest = points.reduce((a, b) => (rank(b) < rank(a) ? b : a));
    svg.querySelector(".near")?.classList.remove("near");
    tip.hidden = event.type === "pointerleave" || distance(nearest) > 12;
    if (tip.hidden) return;
    nearest.mark.classList.add("near");
    tip.textContent = nearest.label;
    const box = map.getBoundingClientRect();
    tip.style.left = `${Math.max(0, Math.min(event.clientX - box.left + 12, box.width - 200))}px`;
    tip.style.top = `${event.clientY - box.top + 14}px`;
  }

  input.addEventListener("input", search);
  for (const type of ["pointermove", "pointerleave"]) svg.addEventListener(type, hover);
  search();
}
