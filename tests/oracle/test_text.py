"""Berth's tokens and text against those of `tokenizers` and transformers."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
import tokenizers
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from tests.checkpoints import edit_json, write_model, write_tokenizer
from tests.harness import GPT2, MINILM, ROBERTA, SMOLLM, XLM_ROBERTA, berth, compiled, ids, refusal

PIECES = [
    *["the", " ship", "It's", " I'LL", "'ve", "can't", "HTTPServer", "snake_case", "x" * 120],
    *["1", "23", "4567", " 3.14", "½", "Ⅷ", "٣٤", "²"],
    *[" ", "  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n ", "\xa0", "\u2003", "\u3000", "\x85"],
    *["\u180e", "\u200b", "\u200d", "\ufeff", "\ufffd", "\x01", "\x04", "\x1c", "\x7f", "\xad"],
    *["é", "e\u0301", "Å", "ﬁ", "İ", "ß", "ΟΔΟΣ", "Привет", "日本語", "한국어", "नमस्ते", "مرحبا"],
    *["😀", "👩‍👩‍👧", "🇩🇪", "!", "?!", "...", "$", "—", "«", "##", "^_^", "\\", '"'],
    *["<|endoftext|>", "<|im_start|>", "<|im_end", "[SEP]", "[MASK]", "<left>", "<right>", "word"],
]
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def published(name):
    return tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def with_words(pattern):
    """GPT-2's vocabulary in the pipeline of a later family."""
    tokenizer = published(GPT2)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    return tokenizer


def like_qwen():
    tokenizer = with_words(QWEN_WORDS)
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return tokenizer


def like_llama3():
    tokenizer = with_words(QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"))
    markers = ["begin_of_text", "start_header_id", "end_header_id", "eot_id"]
    tokenizer.add_special_tokens([f"<|{marker}|>" for marker in markers])
    opening = ("<|begin_of_text|>", tokenizer.token_to_id("<|begin_of_text|>"))
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|begin_of_text|> $A", special_tokens=[opening]
    )
    spec = json.loads(tokenizer.to_str())
    # Without its later merges, taking whole words makes a difference.
    spec["model"] |= {"ignore_merges": True, "merges": spec["model"]["merges"][:500]}
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


def with_every_option():
    tokenizer = published(GPT2)
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKD(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split("...", "removed"),
            pre_tokenizers.Digits(individual_digits=False),
            pre_tokenizers.ByteLevel(add_prefix_space=True),
        ]
    )
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken("<left>", lstrip=True),
            tokenizers.AddedToken("<right>", rstrip=True, normalized=False),
            tokenizers.AddedToken("word", single_word=True),
        ]
    )
    return tokenizer


def like_sentencepiece(metaspace=None):
    """Trained on half of the pieces, so that the rest fall back to bytes."""
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    corpus = [" ".join(random.Random(seed).choices(PIECES[::2], k=50)) for seed in range(20)]
    trained.train_from_iterator(
        corpus, tokenizers.trainers.BpeTrainer(vocab_size=400, show_progress=False)
    )
    spec = json.loads(trained.to_str())["model"]
    tokens = [
        "<unk>",
        *(f"<0x{i:02X}>" for i in range(256)),
        *sorted(spec["vocab"], key=spec["vocab"].get),
    ]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(
            {token: i for i, token in enumerate(tokens)},
            [tuple(pair) for pair in spec["merges"]],
            unk_token="<unk>",
            fuse_unk=True,
            byte_fallback=True,
        )
    )
    if metaspace:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(**metaspace)
        tokenizer.add_special_tokens(["<|im_start|>"])
    else:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def like_xlm_roberta():
    """With only its commonest tokens, it loads quickly and meets many unknown characters."""
    spec = json.loads(Path(hf_hub_download(XLM_ROBERTA, "tokenizer.json")).read_text())
    spec["model"]["vocab"] = spec["model"]["vocab"][:20_000]
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] < 20_000]
    return tokenizers.Tokenizer.from_str(json.dumps(spec))


TOKENIZERS = {
    "sentencepiece": like_sentencepiece,
    "metaspace first": lambda: like_sentencepiece({"prepend_scheme": "first", "split": False}),
    "metaspace split": lambda: like_sentencepiece({"prepend_scheme": "always", "split": True}),
    "gpt2": lambda: published(GPT2),
    "smollm": lambda: published(SMOLLM),
    "wordpiece": lambda: published(MINILM),
    "roberta": lambda: published(ROBERTA),
    "unigram": like_xlm_roberta,
    "qwen": like_qwen,
    "llama3": like_llama3,
    "options": with_every_option,
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_tokens_are_those_of_tokenizers(name, tmp_path):
    tokenizer = TOKENIZERS[name]()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    texts = ["".join(random.Random(seed).choices(PIECES, k=6000)) for seed in range(3)]
    for text in [*texts, " ", "a" * 50_000, " " * 50_000 + "x"]:
        expected = tokenizer.encode(text, add_special_tokens=False).ids
        assert berth("tokenize", tmp_path, f"--text={text}")["tokens"] == expected


CHATML = (
    r"{%- if messages[0].role != 'system' %}"
    r"{{- '<|im_start|>system\nYou\'re a harbour master.<|im_end|>\n' }}{%- endif %}"
    r"{%- for m in messages %}{{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    r"{%- endfor %}{{- '<|im_start|>assistant\n' }}"
)
LLAMA3_TURNS = (
    r"{%- for m in messages %}{{- '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' "
    r"+ m.content | trim + '<|eot_id|>' }}{%- endfor %}"
    r"{{- '<|start_header_id|>assistant<|end_header_id|>\n\n' }}"
)
LLAMA3_1 = (
    r"""{{- bos_token }}{%- set date_string = "26 Jul 2024" %}{%- set system = "" %}"""
    r"{%- if messages[0].role == 'system' %}{%- set system = messages[0].content | trim %}"
    r"{%- set messages = messages[1:] %}{%- endif %}"
    r"{{- '<|start_header_id|>system<|end_header_id|>\n\n' }}"
    r"{{- 'Cutting Knowledge Date: December 2023\n' }}"
    r"{{- 'Today Date: ' + date_string + '\n\n' + system + '<|eot_id|>' }}"
) + LLAMA3_TURNS


def logits_after(calbin, folder, *request):
    berth("run", calbin, *request, "--max-tokens", 1, "--logits", folder / "logits.npy")
    return (folder / "logits.npy").read_bytes()


@pytest.mark.parametrize(
    ("make", "template"),
    [
        (lambda: published(SMOLLM), None),
        (like_qwen, CHATML),
        (like_llama3, "{{- bos_token }}" + LLAMA3_TURNS),
        (like_llama3, LLAMA3_1),
    ],
)
def test_prompts_are_those_of_the_chat_template(make, template, tmp_path):
    source = write_model(tmp_path / "model", "llama", vocab_size=50_300)
    make().save(str(source / "tokenizer.json"))
    if template:
        (source / "chat_template.jinja").write_text(template)
        (source / "tokenizer_config.json").write_text('{"bos_token": "<|begin_of_text|>"}')
    else:
        shutil.copy(hf_hub_download(SMOLLM, "tokenizer_config.json"), source)
    reference = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    calbin = compiled(source, tmp_path)

    question = "\n Où est le port 42? "
    for system in ([], [" Be brief.\n"]):
        messages = [{"role": "system", "content": text} for text in system]
        messages.append({"role": "user", "content": question})
        expected = reference.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        request = ["--prompt", question, *(["--system", *system] if system else ["--chat"])]
        actual = logits_after(calbin, tmp_path, *request)
        assert actual == logits_after(calbin, tmp_path, "--tokens", ids(expected))
    plain = logits_after(calbin, tmp_path, "--tokens", ids(reference(question)["input_ids"]))
    assert logits_after(calbin, tmp_path, "--prompt", question) == plain

    def length(text):
        return berth("run", calbin, "--chat", "--prompt", text, "--max-tokens", 1)["prompt_tokens"]

    # A message cannot end its own turn: the marker stays several tokens of text.
    marker = "<|eot_id|>" if make is like_llama3 else "<|im_end|>"
    assert length(marker) > length("a") + 2


def test_streamed_text_is_the_whole_decoding_up_to_a_stop(tmp_path):
    source = write_tokenizer(write_model(tmp_path / "model", "llama"))
    tokenizer = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
    # Random bytes, so characters are split over tokens and many are broken.
    request = ("--prompt", "the ship", "--temperature", 3, "--seed", 1, "--max-tokens", 300)
    calbin = compiled(source, tmp_path)
    whole = berth("run", calbin, *request)
    assert (whole["text"], whole["finish_reason"]) == (tokenizer.decode(whole["tokens"]), "length")

    stop = re.findall("[a-zA-Z]{3}", whole["text"])[-1]
    stopped = berth("run", calbin, *request, "--stop", "never", "--stop", stop)
    assert (stopped["text"], stopped["finish_reason"]) == (whole["text"].split(stop)[0], "stop")

    # Any of a list, which only generation_config.json has.
    last = whole["tokens"][20]
    edit_json(source / "generation_config.json", eos_token_id=[9999, last])
    calbin = compiled(source, tmp_path)
    ended = berth("run", calbin, *request)
    assert ended["tokens"] == whole["tokens"][: whole["tokens"].index(last) + 1]
    assert (ended["text"], ended["finish_reason"]) == (
        tokenizer.decode(ended["tokens"][:-1]),
        "stop",
    )
    assert berth("run", calbin, *request, "--ignore-eos") == whole
    assert "no chat template" in refusal("run", calbin, "--chat", "--prompt", "hello")
