"""The sizes of the GPU trial, the same on both sides."""

STEPS = {"gpt2-small": (32, 1024), "bert-base": (128, 512)}  # rows, and tokens in each
GENERATION, PROMPT_TOKENS, NEW_TOKENS = (1, 16, 256), 10, 100  # prompts in a call; tokens
TINY_MODEL = {"dim": 16, "heads": 2, "layers": 1}  # for a rehearsal
