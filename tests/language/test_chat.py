"""Chat templates in LiteRT-LM, against what `transformers` renders."""

import decoders
import pytest
from decoders import convert
from harness import RefusedError
from transformers.utils import get_json_schema

REPLY = " high ground"
QUESTIONS = ["Where? {{ 1 }}", ' Why "é"?\n', "And then?"]
TURNS = "{% for m in messages %}{{ '<|user|>' + m.role + '\n' + CONTENT + '<|end|>\n' }}{% endfor %}"
OPENING = "{% if add_generation_prompt %}<|bot|>{% endif %}"
PLAIN = TURNS.replace("CONTENT", "m['content']") + OPENING

TEMPLATES = {
    "plain": PLAIN,
    "start_token": "{{ bos_token }}" + PLAIN,
    "end_of_text_after_a_history": PLAIN.replace("<|bot|>", "<|bot|>{% else %}{{ eos_token }}"),
    "white_space": "  {% if true %}\r\n a \r\n  {%- endif %}\r\n{# b #}\r\n{% generation %}c{% endgeneration %}"
    + PLAIN
    + "\n",
    "methods": TURNS.replace(
        "CONTENT",
        "m.content.strip().replace(',', '.').split('?')[0].lstrip('W').upper() + '-'.join(m.get('x', 'a b').split())"
        " + ('!' if m.role.startswith(('u', 's')) and not m.role.endswith('r') else '')",
    )
    + OPENING,
    "text_that_reads_like_code": "Call x.strip() or '{{ \"{% generation\" }} %}'.items(). {{ {'a': {'b': 1}}.a.b }}"
    + PLAIN,
    "none": "{% set x = z | default(messages[0].get('z')) %}"
    "{% if x is none and tools is none and y is not none and tools is not iterable %}A{% endif %}" + PLAIN,
    "macros_and_state": "{% macro tag(name, close='>') %}<{{ name }}{{ close }}{% endmacro %}"
    "{% set ns = namespace(n=0) %}{% for key, value in {'a': 1, 'b': 2}.items() if value > 1 %}"
    "{% set ns.n = ns.n - -2 + value ** 2 // 3 %}{{ tag(key) }}{% else %}no{% endfor %}{{ ns.n }}" + PLAIN,
    "reasoning_only_in_the_last_reply": TURNS.replace(
        "CONTENT", "('<think></think>' if loop.last and m.role == 'assistant' else '') + m.content"
    )
    + OPENING,
}


def bundle_with(folder, template, family="llama", **options):
    tokenizer = decoders.save_tokenizer(folder, template, **options)
    decoders.save_parrot(folder, tokenizer, REPLY, family)
    return tokenizer, *convert(folder)


def prompt(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)


@pytest.mark.parametrize("system", [None, "Be brief."])
@pytest.mark.parametrize("name", TEMPLATES)
def test_each_turn_adds_just_what_transformers_would(tmp_path, name, system):
    tokenizer, bundle, summary = bundle_with(tmp_path, TEMPLATES[name])
    assert "note" not in summary
    messages = [{"role": "system", "content": system}] * bool(system)
    settings = {"system_message": system, "sampler_config": decoders.GREEDY}
    with decoders.engine(bundle) as engine, engine.create_conversation(**settings) as chat:
        for question in QUESTIONS:
            messages.append({"role": "user", "content": question})
            whole, added = prompt(tokenizer, messages), chat.render_message_to_string(question)
            # The cache ends with the stop token of the last reply.
            parts = whole.split("<|end|>")
            assert added == (whole if question == QUESTIONS[0] else "<|end|>".join(parts[-2:]))
            assert chat.send_message(question)["content"][0]["text"] == REPLY
            messages.append({"role": "assistant", "content": REPLY})


@pytest.mark.parametrize("adds_start", [False, True])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_a_chat_has_as_many_tokens_as_in_transformers(tmp_path, family, adds_start):
    template = "{{ bos_token }}" + PLAIN.replace("<|bot|>", "<|user|>assistant\n")
    tokenizer, bundle, _ = bundle_with(tmp_path, template, family, adds_start=adds_start)
    messages = []
    with decoders.engine(bundle) as engine, engine.create_conversation(sampler_config=decoders.GREEDY) as chat:
        for question in QUESTIONS:
            chat.send_message(question)
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": REPLY}]
        tokens = tokenizer.apply_chat_template(messages, return_dict=False)
        # Only the line break after the last stop token is yet to come.
        assert chat.token_count == len(tokens) - 1


def test_tools_are_written_as_transformers_writes_them(tmp_path):
    def weather(city: str, days: list[int]):
        """Tells the weather.

        Args:
            city: Where.
            days: When.
        """

    template = (
        "{% for tool in tools or [] %}{{ tool | tojson(ensure_ascii=False) }}{{ tool | tojson(indent=4) }}{% endfor %}"
    )
    tokenizer, bundle, _ = bundle_with(tmp_path, template + PLAIN)
    messages = [{"role": "user", "content": "Rain?"}]
    with decoders.engine(bundle) as engine, engine.create_conversation(tools=[weather]) as chat:
        assert chat.render_message_to_string("Rain?") == prompt(tokenizer, messages, tools=[get_json_schema(weather)])


def test_words_keep_their_spaces_under_a_sentencepiece_tokenizer(tmp_path):
    tokenizer = decoders.save_tokenizer(tmp_path, PLAIN, marks_spaces=True)
    decoders.save_parrot(tmp_path, tokenizer, "the water runs downhill")
    bundle, _ = convert(tmp_path)
    with decoders.engine(bundle) as engine, engine.create_conversation(sampler_config=decoders.GREEDY) as chat:
        pieces = [chunk["content"][0]["text"] for chunk in chat.send_message_async("Where?")]
    assert "".join(pieces).strip() == "the water runs downhill"


def test_a_template_that_rewrites_its_history_gets_a_note(tmp_path):
    *_, summary = bundle_with(tmp_path, "{{ messages[-1].content }}" + PLAIN)
    assert "rewrite earlier ones" in summary


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}{% break %}{% endfor %}", "no break or continue"),
        ("{{ messages[0].content.rfind('a') }}", "no method named rfind"),
        ("{% if %}", "syntax error"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "out of fuel"),
    ],
)
def test_a_template_that_cannot_run_is_refused(tmp_path, template, cause):
    with pytest.raises(RefusedError, match=f"chat template cannot run on LiteRT-LM.*{cause}"):
        bundle_with(tmp_path, template)
    convert(tmp_path, name="out.tflite")
