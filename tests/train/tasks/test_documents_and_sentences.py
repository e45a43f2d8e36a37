import numpy as np
import pytest
from toys import topic_lines

from lexax import data, train, zoo


@pytest.mark.parametrize("mode", ["dbow", "dm-mean", "dm-concat"])
def test_doc2vec_groups_documents_and_places_new_ones(mode, messages):
    documents = {f"{line[0]}-{i}": f"{line} {line}" for i, line in enumerate(topic_lines(200, topics=4))}
    model = train.fit("doc2vec", documents | {"nothing": "zebra"}, model={"mode": mode, "dim": 16}, window=2)
    assert model.index_to_key == [*documents, "nothing"]
    assert not model["nothing"].any() and "'nothing'" in messages.text
    assert np.mean([model.most_similar(name)[0][0][0] == name[0] for name in documents]) > 0.9

    new = [*topic_lines(40, topics=4, seed=1), "", "a0 " * 900]
    found = model.nearest_to_lines(new, topn=1)
    assert np.mean([row[0][0][0] == line[0] for row, line in zip(found[:40], new, strict=False)]) > 0.9
    assert found[40] == [] and model.embed([]).shape == (0, 16)
    np.testing.assert_allclose(model.infer_vector(new[3].split()), model.embed(new)[3], atol=1e-4)


def test_doc2vec_does_not_resume_under_other_ids(tmp_path):
    train.fit("doc2vec", topic_lines(20), tmp_path, steps=1)
    with pytest.raises(data.UserError, match="--data is other text"):
        train.fit("doc2vec", dict(enumerate(topic_lines(20), 1)), tmp_path, steps=2)


@pytest.mark.parametrize(("weighting", "components"), [("sif", 1), ("plain", 2), ("sif", 0)])
def test_sif_is_the_papers_algorithm(weighting, components, tmp_path):
    sentences = topic_lines(9000, topics=2) + topic_lines(100)
    words = sorted(set(" ".join(sentences).split()))
    vectors = zoo.WordVectors(words, np.random.default_rng(0).normal(1, 1, (len(words), 12)).astype("f"))
    vectors.save(tmp_path / "glove", "glove")
    settings = {"weighting": weighting, "components": components}
    train.fit("sif", sentences, tmp_path / "run", init=tmp_path / "glove", model=settings)
    (tmp_path / "glove").unlink()

    tokens = np.array([[vectors.key_to_index[word] for word in line.split()] for line in sentences])
    frequencies = np.bincount(tokens.ravel()) / tokens.size
    weights = 1e-3 / (1e-3 + frequencies) if weighting == "sif" else np.ones(len(words))
    means = (weights[tokens, None] * vectors.vectors[tokens]).mean(1)
    common = np.linalg.svd(means, full_matrices=False)[2][:components]
    embedded = zoo.load(tmp_path / "run").embed([*sentences[-50:], ""])
    np.testing.assert_allclose(embedded[:-1], (means - means @ common.T @ common)[-50:], atol=1e-4)
    assert not embedded[-1].any()
