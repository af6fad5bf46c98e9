"""Tiny decoders of real transformers classes, trained on a made-up language so that perplexity means something."""

import functools

import numpy as np
import tokenizers
import torch
import transformers

CONTEXT = 48
_NOUNS = ["cat", "dog", "bird", "fish", "horse", "mouse", "fox", "bear", "wolf", "hare", "owl", "toad"]
_VERBS = ["sees", "likes", "chases", "hears", "fears", "follows"]
_PLACES = ["river", "forest", "garden", "meadow", "village", "cave"]
_WORDS = ["<end>", "<unknown>", "the", "near", "and", ".", *_NOUNS, *_VERBS, *_PLACES]
_SHARED = {"vocab_size": 40, "bos_token_id": 0, "eos_token_id": 0}
_SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": CONTEXT}

# No group size divides 88 or 72.
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(
        **_SHARED, **_SIZES, intermediate_size=88, num_key_value_heads=2, tie_word_embeddings=True
    ),
    "gpt2": lambda: transformers.GPT2Config(**_SHARED, n_embd=72, n_layer=1, n_head=4, n_positions=CONTEXT),
    "neox": lambda: transformers.GPTNeoXConfig(**_SHARED, **_SIZES, intermediate_size=96),
    "opt": lambda: transformers.OPTConfig(**_SHARED, **_SIZES, ffn_dim=96, word_embed_proj_dim=32, pad_token_id=1),
    "falcon": lambda: transformers.FalconConfig(**_SHARED, **_SIZES),
    "gemma": lambda: transformers.Gemma2Config(
        **_SHARED, **_SIZES, intermediate_size=96, num_key_value_heads=2, head_dim=16, sliding_window=8
    ),
}


def sentences(count, seed=0):
    """Each noun has its own verb and its own place."""
    pairs = np.random.default_rng(seed).integers(len(_NOUNS), size=(count, 2))
    return [
        f"the {_NOUNS[a]} {_VERBS[a % 6]} the {_NOUNS[b]} near the {_PLACES[b // 2]} and the {_NOUNS[a]} ."
        for a, b in pairs
    ]


def tokenizer():
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({x: i for i, x in enumerate(_WORDS)}, "<unknown>"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>", unk_token="<unknown>")


def windows(count, seed=0):
    ids = [_WORDS.index(word) for line in sentences(count * 5, seed) for word in line.split()]
    return np.array(ids[: count * CONTEXT]).reshape(count, CONTEXT)


def untrained(kind):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval()


def trained(kind):
    model = untrained(kind)
    model.load_state_dict(_trained_state(kind))
    return model


@functools.cache
def _trained_state(kind):
    model = untrained(kind)
    optimizer = torch.optim.Adam(model.parameters(), 6e-3)
    for ids in torch.from_numpy(windows(240, seed=1)).split(4):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    return model.state_dict()


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


@torch.no_grad()
def logits(model, ids):
    return model(torch.as_tensor(ids)).logits.float()


def divergence(original, found):
    original, found = (torch.as_tensor(x).log_softmax(-1) for x in (original, found))
    return (original.exp() * (original - found)).sum(-1).mean().item()
