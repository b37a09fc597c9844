"""Small tokenizers with the pipelines of the real families, trained by the tokenizers library."""

import json

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre

from support import FABLES

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIALS = ["<unk>", "<s>", "</s>"]
TEXT = FABLES.read_text().splitlines(keepends=True) + ["12345 naïve 世界 🙂   \n\n\t\t...!!"] * 30
KINDS = ["qwen", "llama3", "llama2", "metaspace"]


def byte_level(kind, size):
    tokenizer = Tokenizer(models.BPE(ignore_merges=kind == "llama3"))
    pattern = WORDS.replace("DIGITS", r"\p{N}" if kind == "qwen" else r"\p{N}{1,3}")
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(Regex(pattern), "isolated"),
            pre.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    if kind == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXT, trainer)
    if kind == "llama3":  # a word that no merge makes, so only ignore_merges finds it
        spelt = json.loads(tokenizer.to_str())
        spelt["model"]["vocab"]["Ġzebra"] = len(spelt["model"]["vocab"])
        tokenizer = Tokenizer.from_str(json.dumps(spelt))
    return tokenizer


def sentence_piece(kind, size):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre.Metaspace()
    pieces = SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer.train_from_iterator(
        TEXT, trainers.BpeTrainer(vocab_size=size, special_tokens=pieces, show_progress=False)
    )
    spelt = json.loads(tokenizer.to_str())
    spelt["added_tokens"] = spelt["added_tokens"][:3]
    tokenizer = Tokenizer.from_str(json.dumps(spelt))
    tokenizer.pre_tokenizer = (
        pre.Metaspace(prepend_scheme="first", split=False) if kind == "metaspace" else None
    )
    if kind == "llama2":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    return tokenizer


def save_tokenizer(kind, folder, size=600, extras=False, **config):
    tokenizer = (byte_level if kind in ("qwen", "llama3") else sentence_piece)(kind, size)
    if kind != "qwen":
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 1)]
        )
    if extras:
        tokenizer.add_tokens(
            [AddedToken("<think>", normalized=True), AddedToken("<t", normalized=False)]
        )
        tokenizer.add_special_tokens([AddedToken("<pad>", lstrip=True, rstrip=True)])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names | config))
    return tokenizer
