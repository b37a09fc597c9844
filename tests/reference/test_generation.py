"""Generation against transformers and llama2.c."""

import pytest
import torch
import transformers

from binding import logits_after
from support import (
    FABLES,
    FAMILIES,
    anneal,
    anneal_json,
    data_path,
    logits_of,
    random_model,
    smollm2,
)

CUTS = [1, 2, 40, 126, 127, 128, 129, 130, 250, 260, 261]  # buckets end at 128 and 256


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-4), ("sim", 5e-2)])
def test_cached_logits(tmp_path, family, device, tolerance):
    ids = [n * n % 301 for n in range(CUTS[-1])]
    wanted = logits_of(random_model(family, tmp_path), ids)[[cut - 1 for cut in CUTS]]
    assert abs(logits_after(tmp_path, ids, CUTS, device) - wanted).max() < tolerance


def test_smollm2():
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2(), dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2())
    ids, cuts = tokenizer.encode(FABLES.read_text())[:150], [1, 2, 3, 100, 101, 150]
    assert (
        abs(
            logits_after(smollm2(), ids, cuts) - logits_of(model, ids)[[cut - 1 for cut in cuts]]
        ).max()
        < 1e-3
    )

    chat, questions = [], ["Say hello in Chinese.", "And with an emoji?"]
    replies = anneal_json(
        "generate",
        "--model",
        smollm2(),
        "--chat",
        "--temperature",
        0,
        "--max-tokens",
        30,
        input="\n".join(questions),
    )
    for question, reply in zip(questions, replies, strict=True):
        chat.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        wanted = model.generate(**prompt, do_sample=False, max_new_tokens=30)[
            0, prompt["input_ids"].shape[1] :
        ]
        assert reply["ids"] == [id for id in wanted.tolist() if id != tokenizer.eos_token_id]
        assert reply["text"] == tokenizer.decode(reply["ids"])
        chat.append({"role": "assistant", "content": reply["text"]})
    assert replies[1]["reused_tokens"] >= replies[0]["prompt_tokens"]


@pytest.mark.parametrize(("device", "same"), [("cpu", None), ("sim", 200)])
def test_stories260k(device, same):
    folder = data_path("stories260K")
    got = anneal(
        "generate", "--model", folder, "--temperature", 0, "--max-tokens", 200, "--device", device
    )
    assert got.stdout[:same] == (folder / "greedy-200.txt").read_text()[:same]


@pytest.mark.parametrize("model", ["stories260K", "smollm2"])
def test_the_cost_of_int8(model):
    source = smollm2() if model == "smollm2" else data_path(model)
    options = ["eval", "--model", source, "--data", data_path("tinystories-sample.txt"), "--device"]
    exact, plain, weights, both = (
        anneal_json(*options, device, "--quantize", kind)[0]["loss"]
        for device, kind in [("cpu", "none"), ("sim", "none"), ("sim", "w8"), ("sim", "w8a8")]
    )
    assert plain == pytest.approx(exact, rel=0.01)
    assert plain != weights < 1.01 * plain
    assert weights != both < 1.05 * plain
