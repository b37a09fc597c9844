"""Each export in its real consumer, and single-file models against their own formulas."""

import json
import struct

import llama_cpp
import mlx.core
import mlx_lm
import numpy
import pytest
import torch
import transformers
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers

from binding import logits_after
from support import (
    FABLES,
    FAMILIES,
    anneal,
    anneal_json,
    data_path,
    logits_of,
    random_adapter,
    random_model,
    smollm2,
    token_file,
)
from vocabularies import save_tokenizer

IDS = [1, *range(20, 300, 9)]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}


def exported(folder, form, family="llama", tokenizer="qwen", **settings):
    """The logits of base plus adapter in peft, and the path of our export."""
    save_tokenizer(tokenizer, folder / "base", size=380)
    base = random_model(family, folder / "base", **({"vocab_size": 400, "head_dim": 12} | settings))
    wanted = logits_of(random_adapter(base, folder / "adapter"), IDS)
    anneal(
        "export",
        "--model",
        folder / "base",
        "--adapter",
        folder / "adapter",
        "--format",
        form,
        "--out",
        folder / "out.bin",
    )
    return wanted, folder / "out.bin"


def mlx_logits(model):
    return numpy.array(model(mlx.core.array([IDS]))[0])


def in_llama_cpp(path):
    return llama_cpp.Llama(
        str(path), n_ctx=128, logits_all=True, verbose=False, n_threads=2, type_k=0, type_v=0
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_merged_folder(tmp_path, family):
    wanted, out = exported(tmp_path, "hf", family)
    assert (
        abs(logits_of(transformers.AutoModelForCausalLM.from_pretrained(out), IDS) - wanted).max()
        < 1e-4
    )
    assert abs(mlx_logits(mlx_lm.load(str(out))[0]) - wanted).max() < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_adapter_for_mlx(tmp_path, family):
    wanted, out = exported(tmp_path, "mlx", family)
    anneal(
        "export",
        "--model",
        tmp_path / "base",
        "--format",
        "hf",
        "--out",
        tmp_path / "both-spellings",
    )
    model = mlx_lm.load(str(tmp_path / "both-spellings"), adapter_path=str(out))[0]
    assert abs(mlx_logits(model) - wanted).max() < 1e-4


def test_adapter_from_mlx(tmp_path):
    base = exported(tmp_path, "hf")[1]
    model, settings = mlx_lm.load(str(base))[0], {"rank": 3, "scale": 20.0, "dropout": 0.0}
    model.freeze()
    linear_to_lora_layers(model, 1, settings)
    weights = {
        name: mlx.core.random.normal(value.shape) / 30
        for name, value in tree_flatten(model.trainable_parameters())
    }
    model.load_weights(list(weights.items()), strict=False)
    (tmp_path / "mlx").mkdir()
    mlx.core.save_safetensors(str(tmp_path / "mlx/adapters.safetensors"), weights)
    config = {
        "model": str(base),
        "fine_tune_type": "lora",
        "num_layers": 1,
        "lora_parameters": settings,
    }
    (tmp_path / "mlx/adapter_config.json").write_text(json.dumps(config))
    assert abs(logits_after(tmp_path / "mlx", IDS, [len(IDS)]) - mlx_logits(model)[-1]).max() < 1e-4


@pytest.mark.parametrize(
    ("family", "tokenizer", "settings"),
    [
        ("llama", "llama2", {}),
        ("llama", "llama3", {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}),
        ("qwen2", "qwen", {}),
        ("qwen3", "qwen", {"head_dim": 20}),
    ],
)
def test_gguf(tmp_path, family, tokenizer, settings):
    wanted, out = exported(tmp_path, "gguf", family, tokenizer, **settings)
    model = in_llama_cpp(out)
    model.eval(IDS)
    assert abs(model.scores[: len(IDS)] - wanted).max() < 1e-3
    assert (
        model.tokenize(FABLES.read_bytes())
        == anneal_json("tokenize", "--tokenizer", tmp_path / "base", FABLES)[0]["ids"]
    )


def test_gguf_of_smollm2(tmp_path):
    anneal(
        "export",
        "--model",
        smollm2(),
        "--format",
        "gguf",
        "--dtype",
        "fp16",
        "--out",
        tmp_path / "m.gguf",
    )
    ours = anneal_json(
        "generate",
        "--model",
        smollm2(),
        "--chat",
        "--prompt",
        "Name 12 birds.",
        "--temperature",
        0,
        "--max-tokens",
        20,
    )[0]
    reply = in_llama_cpp(tmp_path / "m.gguf").create_chat_completion(
        [{"role": "user", "content": "Name 12 birds."}], temperature=0, max_tokens=20
    )
    assert reply["choices"][0]["message"]["content"] == ours["text"]


def test_gguf_of_a_byte_model(tmp_path):
    anneal("export", "--model", "tiny", "--format", "gguf", "--out", tmp_path / "m.gguf")
    assert in_llama_cpp(tmp_path / "m.gguf").tokenize("naïve fox".encode()) == list(
        "naïve fox".encode()
    )


def test_llama2c_round_trip(tmp_path):
    wanted, out = exported(tmp_path, "llama2c", tokenizer="llama2")
    assert abs(logits_after(out, IDS, [len(IDS)]) - wanted[-1]).max() < 1e-4


def test_llama2c_version_1(tmp_path):
    model = random_model("llama", head_dim=12)
    weights = model.state_dict()

    def stored(name):
        w = weights[f"{name}.weight"]
        turned = name.endswith(("q_proj", "k_proj"))
        return (w.unflatten(0, (-1, 2, 6)).transpose(1, 2) if turned else w).numpy().tobytes()

    def by_layer(*kinds):
        return [f"model.layers.{layer}.{kind}" for kind in kinds for layer in range(2)]

    names = [
        *by_layer("input_layernorm", "post_attention_layernorm"),
        "model.norm",
        "model.embed_tokens",
    ]
    names += by_layer(*(f"self_attn.{x}_proj" for x in "qkvo"))
    names += [*by_layer("mlp.gate_proj", "mlp.down_proj", "mlp.up_proj"), "lm_head"]
    header = struct.pack("<9ib", 0x616B3432, 1, 72, 172, 2, 6, 2, 301, 64, 0).ljust(256, b"\0")
    (tmp_path / "m.bin").write_bytes(header + b"".join(map(stored, names)))
    assert (
        abs(logits_after(tmp_path / "m.bin", IDS, [len(IDS)]) - logits_of(model, IDS)[-1]).max()
        < 1e-4
    )


def test_stories260k(tmp_path):
    folder, text = data_path("stories260K"), data_path("tinystories-sample.txt")
    anneal("export", "--model", folder, "--format", "hf", "--out", tmp_path / "hf")
    anneal(
        "export", "--model", tmp_path / "hf", "--format", "llama2c", "--out", tmp_path / "again.bin"
    )
    tables = 512 * 8 * 4
    assert (tmp_path / "again.bin").read_bytes()[:-tables] == (
        folder / "stories260K.bin"
    ).read_bytes()[:-tables]
    for model, device in [(folder, "cpu"), (folder, "sim"), (tmp_path / "again.bin", "cpu")]:
        assert anneal_json("eval", "--model", model, "--data", text, "--device", device)[0][
            "loss"
        ] == pytest.approx(1.348, abs=0.002)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "hf").encode("Once upon") == [
        1,
        403,
        407,
    ]


def maderix_logits(w, ids, heads, kv_heads, size):
    """RoPE on adjacent pairs, KV head h mod kv_heads, and both branches scaled; two layers."""

    def norm(x, gain):
        return x * (x.square().mean(-1, True) + 1e-5).rsqrt() * gain

    def split(x, turned=True):
        x = x.unflatten(1, (-1, size)).transpose(0, 1).contiguous()
        angles = torch.arange(len(ids))[:, None] * 1e4 ** (-torch.arange(0, size, 2) / size)
        return (
            torch.view_as_real(
                torch.view_as_complex(x.unflatten(2, (-1, 2))) * (1j * angles).exp()
            ).flatten(2)
            if turned
            else x
        )

    x, shared = w[-1][ids], torch.arange(heads) % kv_heads
    for q, k, v, o, gate, down, up, first, second in (w[:9], w[9:18]):
        h = norm(x, first)
        h = torch.nn.functional.scaled_dot_product_attention(
            split(h @ q.T), split(h @ k.T)[shared], split(h @ v.T, False)[shared], is_causal=True
        )
        x = x + h.transpose(0, 1).flatten(1) @ o.T / 2
        h = norm(x, second)
        x = x + (torch.nn.functional.silu(h @ gate.T) * (h @ up.T)) @ down.T / 2
    return norm(x, w[-2]) @ w[-1].T


def test_maderix_checkpoint_continues_with_its_moments(tmp_path):
    torch.manual_seed(0)
    shapes = [
        (48, 24),
        (16, 24),
        (16, 24),
        (24, 48),
        (36, 24),
        (24, 36),
        (36, 24),
        (24,),
        (24,),
    ] * 2 + [(24,), (300, 24)]
    weights = [(torch.randn(shape) * 0.3 + (len(shape) == 1)).requires_grad_() for shape in shapes]
    state = {
        w: {
            "step": torch.tensor(7.0),
            "exp_avg": torch.randn_like(w) / 50,
            "exp_avg_sq": torch.rand_like(w) / 99 + 1e-4,
        }
        for w in weights
    }
    body = b""
    for group in (weights[:9], weights[9:18], weights[18:19], weights[19:]):
        arrays = group + [state[w][key] for w in group for key in ("exp_avg", "exp_avg_sq")]
        body += b"".join(array.detach().numpy().tobytes() for array in arrays)

    def write(version):
        header = struct.pack(
            "<10i2f3d6i",
            0x424C5A54,
            version,
            70,
            100,
            2,
            300,
            24,
            36,
            6,
            256,
            *[0] * 5,
            70,
            7,
            7,
            2,
            8,
            48,
        )
        (tmp_path / "ckpt.bin").write_bytes(header + body)
        return [
            "--model",
            tmp_path / "ckpt.bin",
            "--data",
            token_file(tmp_path / "ids.bin", IDS),
            "--seq",
            len(IDS) - 1,
        ]

    assert "no position signal" in anneal("eval", *write(2), status=1).stderr
    assert "RoPE" in anneal("eval", *write(3), status=1).stderr
    step = [
        "--steps",
        1,
        "--lr",
        0.05,
        "--warmup",
        1,
        "--clip",
        0,
        "--weight-decay",
        0,
        "--device",
        "cpu",
    ]
    anneal("train", *write(4), *step, "--out", tmp_path / "out")
    optimizer = torch.optim.AdamW(weights, 0.05, (0.9, 0.95), weight_decay=0)
    optimizer.state.update(state)
    torch.nn.functional.cross_entropy(
        maderix_logits(weights, IDS[:-1], 6, 2, 8), torch.tensor(IDS[1:])
    ).backward()
    optimizer.step()
    got = logits_of(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out"), IDS)
    assert abs(got - maderix_logits(weights, IDS, 6, 2, 8).detach().numpy()).max() < 1e-4
