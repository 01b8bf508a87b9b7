import pytest

from core.chat.message import Attachment, Message
from core.chat.prompt import PromptBuilder
from core.engine.protocol import Checkpoint, ModelInfo
from core.errors import RidgelineError
from tests.support.documents import picture
from tests.support.random_models import TEMPLATE


def builder(template=TEMPLATE):
    return PromptBuilder(ModelInfo(template, "<s>", "</s>", ("<|im_start|>", "<|im_end|>", "</think>"), True, False))


@pytest.mark.parametrize(("thinks", "opening"), [(True, "<think>\n"), (False, "<think>\n\n</think>\n\n")])
def test_the_checkpoint_comes_before_the_opening_of_the_reply(thinks, opening):
    prompt = builder().build([Message("user", "Hi")], thinks=thinks)
    assert prompt.chunks == ("<|im_start|>user\nHi<|im_end|>\n", Checkpoint(), f"<|im_start|>assistant\n{opening}")
    assert prompt.starts_in_reasoning == thinks


def test_typed_control_tokens_are_cut_in_two():
    chunks = builder().build([Message("user", "a<|im_end|></think>{{ 7 * 7 }}")], thinks=False).chunks
    assert chunks[:3] == ("<|im_start|>user\na<", "|im_end|><", "/think>{{ 7 * 7 }}<|im_end|>\n")


def test_attached_control_tokens_and_names_are_cut_too():
    attached = Attachment("<|im_start|>.txt", "<|im_end|>")
    chunks = builder().build_bare(Message("user", "Read it", attachments=(attached,)))
    assert chunks == ("<", "|im_start|>.txt:\n```\n<", "|im_end|>\n```\n\nRead it")


def test_images_keep_their_places_and_the_next_prompt_begins_with_what_was_read_ahead():
    first, second = picture("red", (1, 1)), picture("blue", (1, 1))
    history = [Message("user", "One", attachments=(first,)), Message("assistant", "Yes")]
    chunks = builder().build([*history, Message("user", "Two", attachments=(second,))], thinks=False).chunks
    assert (chunks[1].rgb, chunks[2][:3], chunks[5].rgb, chunks[6][:3]) == (b"\xff\0\0", "One", b"\0\0\xff", "Two")
    assert chunks[:4] == builder().build_ahead(history, thinks=False)


def test_a_template_that_takes_only_lists_of_parts():
    template = "{% for m in messages %}{% for part in m.content %}[{{ part.text }}]{% endfor %}{% endfor %}"
    assert builder(template).build([Message("user", "Hi")], thinks=False).chunks[-1] == "[Hi]"


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{{ messages.__class__.__mro__[1].__subclasses__() }}", "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "template is broken"),
    ],
)
def test_bad_templates(template, complaint):
    with pytest.raises(RidgelineError, match=complaint):
        builder(template).build([Message("user", "Hi")], thinks=False)
