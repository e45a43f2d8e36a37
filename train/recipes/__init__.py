"""The list of recipes. A bare name is sized for a laptop; a suffix names a preset."""

from ...data.errors import UserError
from . import captions, labels, llama, pretrained, recurrent, seq2seq, translation, vectors
from .base import Recipe
from .settings import suggestion

RECIPES: dict[str, Recipe] = {
    "skipgram": vectors.SkipGramRecipe(),
    "cbow": vectors.CBOWRecipe(),
    "fasttext": vectors.FastTextRecipe(),
    "doc2vec": vectors.Doc2VecRecipe(),
    "sif": vectors.SIFRecipe(),
    "skip-thought": recurrent.SkipThoughtRecipe(),
    "sutskever": recurrent.SutskeverRecipe(),
    "encoder-decoder": recurrent.EncoderDecoderRecipe(),
    "rnnsearch": recurrent.RNNSearchRecipe(),
    "gnmt": recurrent.GNMTRecipe(),
    "gnmt-8": recurrent.GNMT_8,
    "rnn-lm": recurrent.RecurrentLMRecipe(),
    "text-cnn": labels.TextCNNRecipe(),
    "show-tell": captions.ShowTellRecipe(),
    "show-attend-tell": captions.ShowAttendTellRecipe(),
    "transformer": translation.TransformerRecipe(),
    "transformer-tiny": translation.TINY,
    "transformer-base": translation.BASE,
    "transformer-big": translation.BIG,
    "t5": seq2seq.T5Recipe(),
    "bart": seq2seq.BartRecipe(),
    "bert": pretrained.BertRecipe(),
    "bert-base": pretrained.BERT_BASE,
    "bert-classify": pretrained.BertClassifyRecipe(),
    "bert-tag": pretrained.BertTagRecipe(),
    "bert-embed": pretrained.BertEmbedRecipe(),
    "bert-qa": pretrained.BertQARecipe(),
    "gpt2": pretrained.GPT2Recipe(),
    "gpt2-small": pretrained.GPT2_SMALL,
    "llama": llama.LlamaRecipe(),
    "llama-8b": llama.LLAMA_8B,
}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise UserError(f"there is no recipe {name!r}{suggestion(str(name), RECIPES) or '; see `lexax list`'}")
    return RECIPES[name]
