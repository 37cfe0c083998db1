"""What is kept of a value, and what is hidden."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.regressions import causes
from bench.spec.environments import Environment
from bench.spec.secrets import without_credentials
from storage.masking.masker import Masker
from storage.masking.scrubber import Scrubber
from storage.records import Run, now

MASKER = Masker(b"one key")
RANDOM = "q7Zr2XkP9wLm4TbV8nHc3JdF"

# Each is tried with a word, a short value and a long one in place of the @@.
PLACES = [
    ("launch", "serve --api-key \\\n  @@ --port {port}"),
    ("launch", "serve --api-key\n@@"),
    ("launch", "serve --api-key first @@"),
    ("launch", "serve --never-heard-of @@"),
    ("launch", "serve --never-heard-of=@@"),
    ("launch", "./serve.sh @@"),
    ("launch", "serve --password 'a b&@@'"),
    ("launch", """serve --config '{"deep": [{"api_key": "@@"}]}'"""),
    ("launch", 'serve --config "{\\"token\\": \\"@@\\"}"'),
    ("launch", 'sh -c "ANY=@@ serve"'),
    ("launch", "serve --key ${KEY:-@@}"),
    ("prepare", "curl -u me:@@ https://a.invalid"),
    ("prepare", "curl --user me:@@ https://a.invalid"),
    ("prepare", "npm config set //a.invalid/:_authToken @@"),
    ("launch", "serve --odd @@_secret_key"),
    ("DB_PASS", "$@@"),
    ("prepare", "curl -H 'X-Odd: @@' https://a.invalid"),
    ("prepare", "curl 'https://a.invalid/file.txt?v=1&x=@@'"),
    ("prepare", "curl https://a.invalid/@@"),
    ("prepare", "pip install git+https://@@@a.invalid/b.git@main"),
    ("prepare", "mysql -p@@"),
    ("prepare", "echo @@ | docker login --password-stdin"),
    ("prepare", "aws configure set aws_secret_access_key @@"),
    ("prepare", "cat > file <<END\n@@\nEND"),
    ("ANYTHING", "@@"),
    ("MODEL_PASSWORD", "a/@@"),
    ("STORE", "postgres://me:a/@@@db.invalid/name"),
    ("extra_body", '{"metadata": {"tenant": "@@"}}'),
    ("notes", "started with --odd @@, as before"),
    ("notes", "the password is @@"),
    ("notes", "sent Authorization: Bearer @@"),
    ("notes", "from me:@@@host.invalid"),
    ("notes", "told https://hooks.invalid/a/@@"),
    ("apiKey", "@@"),
    ("arguments", '["--token", "@@"]'),
]
HARMLESS = [
    ("launch", "vllm serve gpt2 --port {port} --max-num-seqs 256 --quantization fp8 -tp 2 --max-model-len 131072"),
    ("launch", "serve --tool-call-parser hermes --max-num-batched-tokens 8192 --api-key $KEY --tokenizer org/name"),
    ("launch", """serve --speculative-config '{"method": "ngram", "num_speculative_tokens": 5}'"""),
    ("launch", "docker run --rm -p 127.0.0.1:{port}:8000 -e HF_TOKEN -v ~/.cache:/cache org/image:v0.6.3"),
    ("launch", "exec llama-server -m small.Q4_K_M.gguf -ngl 99 -ctk q8_0 > out.log 2>&1"),
    ("prepare", "git checkout -q faster && .venv/bin/pip install -e . torch==2.5.1 && cmake -B build -DGGML_CUDA=ON"),
    ("VLLM_ATTENTION_BACKEND", "FLASH_ATTN"),
    ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True,max_split_size_mb:128"),
    ("extra_body", '{"reasoning_effort": "low", "stop": ["User:"], "stop_token_ids": [151645], "top_k": 40}'),
    ("model", "meta-llama/Llama-3.1-8B-Instruct"),
    ("model_class", "DeepseekV3ForCausalLM"),
    ("model_weights", "0a1b" * 16),
    ("api_key_env", "MY_KEY"),
    ("num_key_value_heads", 8),
    ("notes", f"New rack since {'0a1b' * 10}; time to first token: slower. See https://git.invalid/a/b/pull/12."),
]
FRAGMENTS = ["--api-key", "--x", "-p", "A=", "token", ": ", "=", " ", "\n", "\\", "'", '"', "{", "}", "[", "]", "$A"]
TEXTS = st.lists(st.sampled_from([*FRAGMENTS, "https://", "@", "/", "?", "&", ",", "#", "word", "12", RANDOM])).map(
    "".join
)


def masked(name, value, masker=MASKER):
    return masker.facts({name: value})[name]


def differences(before, after):
    return causes.differences(*(Run("", "", "", "cli", {}, now(), facts=each) for each in (before, after)))


@pytest.mark.parametrize(("name", "place"), PLACES)
def test_a_secret_is_hidden_whatever_it_looks_like(name, place):
    secrets = ["swordfish", "x9z", RANDOM]
    found = [masked(name, place.replace("@@", secret)) for secret in secrets]
    assert [secret for secret in secrets if secret in str(found)] == []
    assert len(set(found)) == 3
    assert [masked(name, each) for each in found] == found


@pytest.mark.parametrize("key", [RANDOM, "sk-proj-Ab12cd", "0a1b" * 8, "wJalrXUtnFE/K7MDENG/bPxRfiCYEXaMpLeKq"])
def test_a_key_is_known_by_its_form_in_a_note(key):
    assert key not in masked("notes", f"we used {key}.")


@pytest.mark.parametrize(("name", "value"), HARMLESS)
def test_what_is_plainly_harmless_is_kept(name, value):
    assert masked(name, value) == value


@pytest.mark.parametrize("subject", ["auth: use a key", "session: Reuse the pool", "Add --api-key to the server"])
def test_a_commits_subject_stays_readable(subject):
    assert MASKER.finding({"subject": subject}) == {"subject": subject}
    assert MASKER.message(cause := f"The cause is abc1234 {subject} (Ann).") == cause


@pytest.mark.parametrize("subject", ["auth: swordfish for now", "auth: use password=swordfish", f"auth: use {RANDOM}"])
def test_a_secret_in_a_commits_subject_is_hidden(subject):
    assert not any(secret in MASKER.message(subject) for secret in ("swordfish", RANDOM))


def test_a_sweep_over_keys_and_tokens_stays_readable():
    assert MASKER.params({"key": "long", "token": 4096}) == {"key": "long", "token": 4096}


def test_a_hash_depends_on_the_key():
    assert masked("DB_PASS", "swordfish") != masked("DB_PASS", "swordfish", Masker(b"another key"))


def test_a_masked_request_body_is_still_json():
    body = json.loads(MASKER.settings({"extra_body": '{"pin": 1234, "top_k": 4}'})["extra_body"])
    assert (body["top_k"], body["pin"][:3]) == (4, "***")


@given(st.sampled_from(["launch", "ANY", "notes", "extra_body"]), TEXTS | st.text())
def test_a_key_in_any_text_is_hidden(name, text):
    key = RANDOM[::-1]
    assert key not in masked(name, f"{text} {key} {text}")


@pytest.mark.parametrize("opening", ["[", '{"a":', "a=", "--a=", "A=# ", "${A:-"])
def test_deep_nesting_is_hidden_without_an_error(opening):
    assert "swordfish" not in masked("launch", f"serve {opening * 2000}swordfish")


def test_a_log_loses_inherited_values_of_any_name_and_keeps_paths(monkeypatch):
    for name, value in {"ODD": "swordfish", "MINE": "x9z", "WEIGHTS_AT": "/models/small"}.items():
        monkeypatch.setenv(name, value)
    scrub = Scrubber(Environment().secrets("serve --api-key $MINE"))
    assert scrub("swordfish x9z ax9z /models/small") == "*** *** ax9z /models/small"


def test_a_log_loses_a_named_secret_that_nobody_declared():
    assert Scrubber([])("args: {'api_key': ['x9z'], 'port': 80}") == "args: {'api_key': [***], 'port': 80}"


def test_a_variable_in_lower_case_is_no_prose():
    assert Environment(variables={"odd": "swordfish"}).facts() == {"odd": "***"}


def test_only_a_credential_is_left_out_of_an_imported_series():
    assert without_credentials("https://me:hunter22@a cache_key=alpha") == "https://me:***@a cache_key=alpha"


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("--max-num-seqs 128 --port 1", "--max-num-seqs 256 --port 1", "--max-num-seqs 128 → 256"),
        ("--a=1 \\\n --eager", "--a=2 --b 3", "--a=1 → 2, --eager removed, --b 3 added"),
        ("org/one --a 1", "org/two --a 1", "org/one → org/two"),
        ("--api-key *** --a 1", "--api-key swordfish --a 2", "--a 1 → 2"),
    ],
)
def test_a_changed_command_is_told_by_its_changed_arguments(before, after, words):
    found = differences(*({"launch": masked("launch", f"serve {each}")} for each in (before, after)))
    assert causes.in_words(found) == [f"launch: {words}"]


def test_a_changed_secret_is_a_difference():
    assert list(differences(*({"PIN": masked("PIN", each)} for each in ("1234", "1235")))) == ["PIN"]


def test_a_hash_under_another_key_is_no_difference():
    assert differences({"PIN": masked("PIN", "1234")}, {"PIN": masked("PIN", "1234", Masker(b"another key"))}) == {}


def test_what_an_earlier_release_did_not_record_is_no_difference():
    before = Run("", "", "", "cli", {}, now())
    after = Run("", "", "", "cli", {"new": 1}, now(), facts={"server_kind": "vllm", "corrections": "token_timing"})
    assert causes.differences(before, after) == {}
