"""Text classifiers and rerankers, against transformers and sentence-transformers."""

import functools
import http.client
import json
import random
import shutil

import numpy as np
import pytest
import torch
import transformers
import tritonclient.grpc as triton
from sentence_transformers import CrossEncoder

from tests.checkpoints import edit_json
from tests.clients.test_triton import tensors
from tests.harness import MINILM, RERANKER, ROBERTA, XLM_ROBERTA, Server, berth, refusal

TOKENIZERS = {
    "bert": MINILM,
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}
LONGEST = 48
TAGS = ["O", "B-SHIP", "I-SHIP", "B-PORT", "I-PORT", "DATE"]
PIECES = [
    *[" the", " Harbour", "master's", " unloadable", "42", "  ", "\n", ", ", "?!", " «", "\u200b"],
    *[
        " Überfahrt",
        " cafe\u0301",
        " ﬁsh",
        "½",
        " İzmir",
        "東京",
        " 한국어",
        " Привет",
        " 😀",
        "\ua66e",
    ],
]
QUERY = "When does the ferry leave?"
PASSAGES = [
    "Herring is salted in barrels.",
    "The ferry leaves the harbour at nine every morning.",
    "",
    "La mer est calme. " * 20,
    "Ferries carry cars and people.",
]


def random_text(seed, pieces):
    return "".join(random.Random(seed).choices(PIECES, k=pieces))


@functools.cache
def tokenizer_of(family):
    return transformers.AutoTokenizer.from_pretrained(TOKENIZERS[family], model_max_length=LONGEST)


def write_classifier(folder, family, head, labels, **settings):
    """A tiny model with random weights, and the family's real tokenizer."""
    torch.manual_seed(1)
    tokenizer = tokenizer_of(family)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        hidden_size=12,
        num_hidden_layers=2,
        num_attention_heads=3,
        max_position_embeddings=LONGEST + 2,
        id2label=dict(enumerate(labels)),
        **{"hidden_dim" if family == "distilbert" else "intermediate_size": 19},
        **settings,
    )
    model = getattr(transformers, f"AutoModelFor{head}Classification").from_config(config)
    for name, tensor in model.named_parameters():
        is_gain = tensor.dim() == 1 and name.endswith("weight")
        spread = 2.0 if "word_embeddings" in name else 0.1 if tensor.dim() == 1 else 0.3
        tensor.data.normal_(float(is_gain), spread)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("classifiers")
    options = ("--http", "127.0.0.1:0", "--model-root", root, "--load", f"reranker={RERANKER}")
    with Server(*options) as started:
        started.root = root
        yield started


def serve(server, source):
    berth("compile", source, "-o", server.root / "model.calbin")
    server("load", "model", "model.calbin", "--replace")


def assert_labels(answer, expected):
    assert [label["label"] for label in answer["labels"]] == [label["label"] for label in expected]
    scores = [[label["score"] for label in labels] for labels in (answer["labels"], expected)]
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "problem"),
    [
        ("bert", None),
        ("distilbert", "single_label_classification"),
        ("roberta", "multi_label_classification"),
        ("xlm-roberta", None),
        ("mpnet", "regression"),
    ],
)
def test_texts_and_pairs_get_the_scores_of_the_pipeline(server, family, problem, tmp_path):
    labels = ["calm", "rough", "foggy"]
    model = write_classifier(tmp_path, family, "Sequence", labels, problem_type=problem)
    pipeline = transformers.TextClassificationPipeline(model=model, tokenizer=tokenizer_of(family))
    serve(server, tmp_path)
    for first, second in [(0, 0), (5, 0), (90, 0), (3, 4), (3, 90), (90, 3), (80, 90), (90, 80)]:
        request = {"text": random_text(1, first)}
        request |= {"text_pair": random_text(2, second)} if second else {}
        flags = [f"--{key.replace('_', '-')}={text}" for key, text in request.items() if text]
        answer = server("classify", "model", *(flags or ["--text", ""]), "--truncate")
        assert_labels(answer, pipeline(request, top_k=None, truncation=True))
    assert f"the model takes {LONGEST}" in server.refusal("classify", "model", *flags)
    assert "does not rerank" in server.refusal("rerank", "model", "--query", "a", "--text", "b")
    assert "no images" in server.refusal("classify", "model", "--image", tmp_path / "config.json")


@pytest.mark.parametrize("family", TOKENIZERS)
def test_tokens_form_the_entities_of_the_pipeline(server, family, tmp_path):
    model = write_classifier(tmp_path, family, "Token", TAGS)
    pipeline = transformers.TokenClassificationPipeline(
        model=model, tokenizer=tokenizer_of(family), aggregation_strategy="simple"
    )
    serve(server, tmp_path)
    texts = [random_text(seed, 3 + seed) for seed in range(30)]
    with triton.InferenceServerClient(server.address) as client:
        inputs = tensors(text_input=np.array(texts, object))
        result = client.infer("model", inputs, parameters={"truncate": True})
    answers = [json.loads(answer) for answer in result.as_numpy("entities")]
    assert sum(map(len, answers)) > len(texts)
    for text, answer in zip(texts, answers, strict=True):
        expected = pipeline(text)
        assert [(e["label"], e["start"], e["end"]) for e in answer] == [
            (e["entity_group"], e["start"], e["end"]) for e in expected
        ]
        assert all(e["text"] == text[e["start"] : e["end"]] for e in answer)
        scores = [[e["score"] for e in entities] for entities in (answer, expected)]
        np.testing.assert_allclose(*scores, atol=1e-4)
    entities = server("classify", "model", "--text", texts[9], "--truncate")["entities"]
    assert [e["text"] for e in entities] == [e["text"] for e in answers[9]]


def rerank(server, name, *options):
    texts = [word for passage in PASSAGES for word in ("--text", passage)]
    return server("rerank", name, "--query", QUERY, *texts, *options)["results"]


def assert_ranking(results, expected, key="score"):
    assert [result["index"] for result in results] == [text["corpus_id"] for text in expected]
    scores = [result[key] for result in results], [text["score"] for text in expected]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_the_settings_of_a_cross_encoder_are_honoured_or_refused(server, tmp_path):
    plain, saved = tmp_path / "plain", tmp_path / "saved"
    write_classifier(plain, "bert", "Sequence", ["relevance"])
    model = CrossEncoder(str(plain), device="cpu", max_length=30, activation_fn=torch.nn.Tanh())
    model.save(str(saved), create_model_card=False)
    for source in (plain, saved):
        serve(server, source)
        expected = CrossEncoder(str(source), device="cpu").rank(QUERY, PASSAGES)
        assert_ranking(rerank(server, "model", "--truncate"), expected)

    for file, key, value in [
        ("config_sentence_transformers.json", "activation_fn", "torch.nn.modules.activation.ReLU"),
        ("config_sentence_transformers.json", "default_prompt_name", "query"),
        ("sentence_bert_config.json", "transformer_task", "text-generation"),
        ("config.json", "problem_type", "ranking"),
    ]:
        source = shutil.copytree(saved, tmp_path / key)
        edit_json(source / file, **{key: value})
        assert key in refusal("compile", source, "-o", tmp_path / "refused.calbin")


def post(server, path, **body):
    connection = http.client.HTTPConnection(server.started["http_address"])
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    return response.status, json.load(response)


def test_a_real_reranker_gives_the_same_scores_in_every_protocol(server):
    expected = CrossEncoder(RERANKER, device="cpu").rank(QUERY, PASSAGES)
    assert_ranking(rerank(server, "reranker"), expected)
    assert_ranking(rerank(server, "reranker", "--top", 2), expected[:2])

    request = {"model": "reranker", "query": QUERY, "documents": PASSAGES}
    _, answer = post(server, "/v1/rerank", **request)
    assert_ranking(answer["results"], expected, "relevance_score")
    assert answer["results"][0]["document"] == {"text": PASSAGES[1]}
    assert answer["usage"]["total_tokens"] > 100
    request |= {"documents": [{"text": text} for text in PASSAGES], "top_n": 1}
    _, answer = post(server, "/v2/rerank", **request, return_documents=False)
    assert [sorted(result) for result in answer["results"]] == [["index", "relevance_score"]]
    for change, message in [
        ({"max_tokens_per_doc": 5}, "max_tokens_per_doc"),
        ({"documents": []}, "1 to 2048"),
        ({"documents": ["a", "b " * 600]}, "item 1: the two texts are too long"),
    ]:
        status, answer = post(server, "/v1/rerank", **request | change)
        assert status == 400 and message in answer["error"]["message"]

    with triton.InferenceServerClient(server.address) as client:
        queries = np.array([QUERY] * len(PASSAGES), object)
        inputs = tensors(text_input=queries, text_pair=np.array(PASSAGES, object))
        logits = client.infer("reranker", inputs).as_numpy("logits")[:, 0]
    assert_ranking([{"index": i, "score": logits[i]} for i in np.argsort(-logits)], expected)
    (model,) = [model for model in server("models")["models"] if model["name"] == "reranker"]
    assert model["requests"] >= 5 * len(PASSAGES)
    assert "berth rerank" in server.refusal("embed", "reranker", "--text", "a")
