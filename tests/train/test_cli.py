import gzip
import json

import numpy as np
import pytest
import sacrebleu
from toys import reversal_pairs, topic_lines, write_lines

from lexax import train, zoo
from lexax.train.cli import main, terminal


def test_list(lexax):
    assert [line.split()[0] for line in lexax("list")] == list(train.RECIPES)


def test_word_vectors_from_file_to_export(lexax, tmp_path):
    corpus, run, exported = tmp_path / "corpus.gz", tmp_path / "run", tmp_path / "new" / "vectors.txt"
    corpus.write_bytes(gzip.compress("\n".join(topic_lines(500)).upper().encode()))
    assert not lexax("train", "skipgram", "--data", corpus, "--out", run, "--model.dim", 8, "--vocab.lowercase")
    assert sorted(line.split("\t")[0] for line in lexax("similar", run, "A0", "--topn", 4)) == ["a1", "a2", "a3", "a4"]
    assert json.loads(lexax("similar", run, "a0", "b1", "--negative", "a1", "--json")[0])["word"][0] == "b"
    pairs = write_lines(tmp_path / "pairs", ["a0 a1 9", "a0 b1 1"])
    assert json.loads(lexax("eval", run, "--data", pairs, "--json")[0])["spearman"] == pytest.approx(1)
    assert [len(line.split()) for line in lexax("similar", run, "--topn", 3, stdin=b"a0\n\nzebra\nb0 b1\n")] == [
        3,
        0,
        0,
        3,
    ]
    lexax("embed", run, "--out", tmp_path / "lines.npy", stdin=b"a0\n\na0 b0\n")
    assert np.load(tmp_path / "lines.npy").any(1).tolist() == [True, False, True]
    lexax("export", run, "--format", "word2vec", "--out", exported)
    assert exported.read_text().startswith("40 8\n")
    assert lexax("similar", exported, "a0") == lexax("similar", run, "a0")


def test_generate_gives_one_line_for_each(lexax, translator_run, tmp_path):
    assert lexax("generate", translator_run, stdin=b"\xef\xbb\xbfa b\r\n\r\nc\td\xe2\x80\xa8e") == ["B A", "", "E D C"]
    path = write_lines(tmp_path / "input", ["a b c"])
    [line] = lexax("generate", translator_run, "--input", path, "--n-best", 3, "--json")
    assert json.loads(line)["text"] == "C B A" and len(json.loads(line)["n_best"]) == 3


def test_output_cannot_break_a_line_or_drive_a_terminal(capsys):
    terminal.print_row("a\nb\tc\x1b[2J\u2028é", "d")
    assert capsys.readouterr().out == "a\\nb\\tc\\x1b[2J\\u2028é\td\n"


def test_eval_is_sacrebleu_on_raw_references(lexax, translator_run, tmp_path):
    sources, references = map(list, zip(*reversal_pairs(40, seed=2), strict=True))
    sources[0], references[1] = "", f"{references[1]} unseen, words."
    files = write_lines(tmp_path / "source", sources), write_lines(tmp_path / "target", references)
    scores = json.loads(lexax("eval", translator_run, "--data", *files, "--json")[0])
    expected = sacrebleu.corpus_bleu(zoo.load(translator_run).generate(sources), [references])
    assert scores["bleu"] == pytest.approx(expected.score) and 80 < scores["bleu"] < 100
    assert scores["chrf_first_sentence"] == pytest.approx(sacrebleu.corpus_chrf(sources, [references]).score)
    assert list(scores)[list(scores).index("rouge1") + 1] == "rouge1_first_sentence"
    assert "case:mixed" in scores["signature"] and scores["examples"] == 40 and 1 < scores["perplexity"] < 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "did you mean train"),
        ("train word2vec", "no recipe"),
        ("train skipgram --data absent --out run", "cannot read absent"),
        ("train skipgram --data . --out run", "min-count"),
        ("train skipgram --data file --out file", "must name a folder"),
        ("train skipgram --data file --out run --windw 3", "--windw"),
        ("train skipgram --data file --out run --window 0", "window must be"),
        ("train skipgram --data file --out run --encoding klingon", "klingon"),
        ("train skipgram --out run --data", "the data is empty"),
        ("train transformer --data file --out run", "two files"),
        ("train sif --data file --out run", "--init"),
        ("train cbow --data file --out run --init file", "--init: file is not a word-vector file"),
        ("train cbow --data file --out run --freeze", "needs word vectors"),
        ("embed {translator} --out vectors.npy", "does not apply"),
        ("report absent", "does not exist"),
        ("generate absent", "does not exist"),
        ("generate .", "not a lexax run"),
        ("generate {vectors}", "does not apply"),
        ("generate {translator} --top-p 2", "top_p"),
        ("similar {vectors} zebra", "'zebra' is not in the vocabulary"),
        ("export {vectors} --out file", "--overwrite"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(command, message, request, tmp_path, monkeypatch, capsys):
    runs = {name: request.getfixturevalue(f"{name}_run") for name in ("vectors", "translator")}
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "file", ["precious"])
    with pytest.raises(SystemExit) as exit:
        main(command.format(**runs).split())
    output = capsys.readouterr()
    assert exit.value.code == 2 and message in output.err and not output.out
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious\n"]
