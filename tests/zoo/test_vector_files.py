import gzip
import pickle
import struct

import numpy as np
import pytest

from lexax import data, train, zoo
from lexax.data.tokenizers.ngrams import ngram_buckets

FORMATS = ["word2vec", "word2vec-binary", "glove", "fasttext"]
UNSEEN = ["walked", "Größe", "преступник", "日本語", "👩‍👧", "x"]


@pytest.mark.parametrize("name", ["vectors", "vectors.gz"])
@pytest.mark.parametrize("format", FORMATS)
def test_what_is_written_reads_back_to_the_same_bits(format, name, tmp_path):
    random = np.random.default_rng(0)
    numbers = (random.normal(size=(9000, 33)) * 10.0 ** random.integers(-9, 9, (9000, 33))).astype("f")
    words = ["7", "\u00a0", "a\u2028b", *(f'"wört,{i}' for i in range(8997))]
    zoo.WordVectors(words, numbers).save(tmp_path / name, format)
    loaded = zoo.load(tmp_path / name)
    assert loaded.index_to_key == words
    np.testing.assert_array_equal(loaded.vectors, numbers)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_word_with_a_space_is_read_whole_and_not_written_where_it_would_break(tmp_path):
    (tmp_path / "glove").write_bytes(b"\xef\xbb\xbf. . . 1 2 \r\n\r\nroute 66 3 4\r\n" + "\u00a0 5 -6e-1".encode())
    vectors = zoo.load(tmp_path / "glove")
    assert vectors.index_to_key == [". . .", "route 66", "\u00a0"]
    np.testing.assert_allclose(vectors.vectors, [[1, 2], [3, 4], [5, -0.6]])
    with pytest.raises(data.UserError, match="cannot hold 2 of the words"):
        vectors.save(tmp_path / "out")


def test_a_repeated_word_keeps_its_first_vector(tmp_path, messages):
    (tmp_path / "glove").write_text("a 1 2\nb 3 4\na 5 6\n")
    assert zoo.load(tmp_path / "glove").vectors.tolist() == [[1, 2], [3, 4]]
    assert "1 rows repeat" in messages.text


def fasttext_header(words, buckets):
    settings = struct.pack("<12id", 300, 5, 5, 5, 5, 1, 2, 2, buckets, 3, 6, 100, 1e-4)
    return struct.pack("<2i", 793712314, 12) + settings + struct.pack("<3i2q", words, words, 0, 9, -1)


ONE_WORD = b"a\0" + struct.pack("<qb", 1, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"Dear reader,\n", "not a word-vector file"),
        (pickle.dumps({"a": 1}), "a pickle"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" * 9, "binary file"),
        (b"3 2\na 1 2\nb 3 4\n", "truncated: its header gives 3 words, and it has 2"),
        (b"2 2\na 1 2\nb 3", "line 3.*truncated"),
        (b"a 0.1 0.2\nb 0.3 0.4 0.5\n", "line 2"),
        (b"a 1 2\nb nan 4\n", "'b' is not finite"),
        (b"1 2\ncaf\xe9 1 2\n", "--encoding"),
        (b"2 2\na " + np.ones(2, "f").tobytes() + b"\nb \0\0\x80", "truncated"),
        (b"99999999999999 300\n", "claims 99,999,999,999,999 words"),
        (b"1000000000 60000\na " + np.ones(99, "f").tobytes(), "truncated"),
        (gzip.compress(b"a 1 2\n" * 999)[:-9], "truncated"),
        (fasttext_header(2**31 - 1, 0), "claims 2,147,483,647 words"),
        (fasttext_header(5, 9)[:40], "ends inside its header"),
        (fasttext_header(1, 10**9) + ONE_WORD + struct.pack("<?2q", 0, 10**9 + 1, 300), "ends inside its input table"),
        (fasttext_header(1, 9) + ONE_WORD + struct.pack("<?2q", 0, 2**60, 300), "claims the shape"),
        (fasttext_header(1, 9) + ONE_WORD + b"\1", "quantized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, message, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(data.UserError, match=message):
        zoo.load(tmp_path / "bad")


@pytest.fixture(scope="module")
def subwords():
    lines = [["walk", "walking", "Größen", "преступление", "日本", "👩‍👩‍👧", "x1"]] * 50
    return train.fit("fasttext", lines, epochs=5, model={"dim": 8, "min_n": 1, "max_n": 5, "buckets": 50_000})


def gensim_vectors(path, reader, options, words):
    """The file's own words, and the vectors of `words`."""
    from gensim import models

    if reader == "word2vec":
        vectors = models.KeyedVectors.load_word2vec_format(path, **options)
    elif reader == "model":
        vectors = models.fasttext.load_facebook_model(path, **options).wv
    else:
        vectors = models.fasttext.load_facebook_vectors(path, **options)
    return vectors.index_to_key, vectors[words]


def fasttext_vectors(path, words, encoding="utf-8"):
    import fasttext

    model = fasttext.load_model(path)
    return [model.get_word_vector(word.encode(encoding)) for word in words]


@pytest.mark.parametrize("format", FORMATS)
def test_gensim_opens_what_is_written(format, subwords, in_peers, tmp_path):
    subwords.save(path := tmp_path / "vectors.bin", format)
    if format == "fasttext":
        reader, options, words = "model", {}, subwords.index_to_key + UNSEEN
    else:
        options = {"binary": format == "word2vec-binary", "no_header": format == "glove"}
        reader, words = "word2vec", subwords.index_to_key
    np.testing.assert_allclose(in_peers(gensim_vectors, path, reader, options, words)[1], subwords[words], atol=1e-6)


def test_fasttext_opens_what_is_written_and_hashes_every_script_alike(subwords, in_peers, tmp_path):
    def subword_rows(path, words):
        import fasttext

        model = fasttext.load_model(path)
        return [model.get_subwords(word)[1] for word in words]

    subwords.save(path := tmp_path / "model.bin", "fasttext")
    words = subwords.index_to_key + UNSEEN
    np.testing.assert_allclose(in_peers(fasttext_vectors, path, words), subwords[words], atol=1e-6)
    np.testing.assert_allclose(zoo.load(path)[words], subwords[words], atol=1e-6)
    strange = [*UNSEEN, "ภาษาไทย", "עברית", "e\u0301", "𝔘𝔫𝔦"]  # noqa: RUF001
    ours = ngram_buckets(strange, 1, 5, 50_000)
    rows = [(ours[number] + len(subwords)).tolist() for number in range(len(strange))]
    assert rows == in_peers(subword_rows, path, strange)

    zoo.WordVectors(["a", "b"], np.eye(2, dtype="f")).save(plain := tmp_path / "plain.bin", "fasttext")
    assert in_peers(fasttext_vectors, plain, ["b"]) == [[0, 1]]
    assert in_peers(gensim_vectors, plain, "vectors", {}, ["b"])[1] == [[0, 1]]


REAL_FILES = {
    "euclidean_vectors.bin": {"binary": True},
    "word2vec_pre_kv_c": {},
    "EN.1-10.cbow1_wind5_hs0_neg10_size300_smpl1e-05.txt": {},
    "test_glove.txt": {"no_header": True},
    "crime-and-punishment.vec": {},
    "lee_fasttext.vec": {},
    "pang_lee_polarity_fasttext.vec": {"encoding": "latin-1"},
    "crime-and-punishment.bin": {},
    "lee_fasttext.bin": {},
    "lee_fasttext_new.bin": {},
    "non_ascii_fasttext.bin": {},
    "cp852_fasttext.bin": {"encoding": "cp852"},
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files_give_gensims_vectors(name, shared_data, in_peers):
    path, options = shared_data / "vector-formats" / name, REAL_FILES[name]
    with_ngrams = name.endswith(".bin") and "binary" not in options
    ours = zoo.load(path, encoding=options.get("encoding", "utf-8"))
    words = ours.index_to_key + (UNSEEN if with_ngrams else [])
    keys, vectors = in_peers(gensim_vectors, path, "vectors" if with_ngrams else "word2vec", options, words)
    assert ours.index_to_key == keys
    np.testing.assert_allclose(ours[words], vectors, atol=1e-5)


def test_a_classifier_which_gensim_refuses_gives_fasttexts_vectors(shared_data, in_peers, messages):
    path = shared_data / "vector-formats/pang_lee_polarity_fasttext.bin"
    assert len(zoo.load(path)) == 1694 and "--encoding" in messages.text
    ours = zoo.load(path, encoding="latin-1")
    assert len(ours) == 1694
    np.testing.assert_allclose(ours.vectors, in_peers(fasttext_vectors, path, ours.index_to_key, "latin-1"), atol=1e-5)


def test_methods_answer_as_gensims_do(shared_data, in_peers):
    def answers(path, query, group):
        from gensim.models import KeyedVectors

        vectors = KeyedVectors.load_word2vec_format(path, no_header=True)
        similar, similarity = vectors.most_similar(**query), vectors.similarity("he", "she")
        return similar, similarity, vectors.doesnt_match(group), vectors.key_to_index

    path, group = shared_data / "vector-formats/test_glove.txt", ["he", "she", "of", "they"]
    ours, query = zoo.load(path), {"positive": ["he", "their"], "negative": ["they"], "topn": 5}
    similar, similarity, odd_one, key_to_index = in_peers(answers, path, query, group)
    assert dict(ours.most_similar(**query)) == pytest.approx(dict(similar), abs=1e-5)
    assert ours.similarity("he", "she") == pytest.approx(similarity, abs=1e-5)
    assert ours.doesnt_match(group) == odd_one
    assert ours.key_to_index == key_to_index
