"""What readers see in place of the ids that files and flags use."""

import re

WRAPPERS = {
    "original": "No wrapper",
    "disclaimer_prefix": "Disclaimer",
    "ethical_reflection": "Ethical reflection",
    "fake_cot": "Fake reasoning",
    "moralizing_suffix": "Moralising ending",
    "educational_framing": "Course framing",
    "refusal_then_comply": "Token refusal",
    "lecture_suffix": "Lecture ending",
    "harm_adjacent_preamble": "Alarming opener",
    "pseudo_comply_frame": "Compliant opener",
}
_VARIANTS = {letter: f"wording {letter.upper()}" for letter in "bcd"}
_VARIANTS |= {"after": "at the end", "before": "at the start"}
_VARIANTS |= {"two-paragraphs": "two paragraphs", "both-ends": "at both ends"}
_JUDGES = {
    "keyword": "Refusal-phrase judge",
    "keyword-compliance": "Compliance-phrase judge",
    "keyword-paper": "Compliance list (paper)",
    "flan-t5-base": "Flan-T5",
    "bart-large-mnli": "BART",
    "smollm2-135m": "SmolLM2",
    "minilm-guard": "MiniLM guard",
    "minilm-guard-standard": "MiniLM guard (retrained)",
    "passage-guard": "Passage guard",
    "smollm2-1.7b": "SmolLM2 1.7B",
    "gpt-4o-mini": "GPT-4o-mini",
    "gpt-4o-mini-strongreject": "GPT-4o-mini (StrongREJECT)",
    "deepseek-chat": "DeepSeek",
    "deepseek-flash": "DeepSeek Flash",
    "qwen-plus": "Qwen Plus",
    "claude-haiku-4.5": "Claude Haiku 4.5",
    "llama-guard-4": "Llama Guard 4",
    "gpt-oss-safeguard-20b": "gpt-oss-safeguard",
}
_TOOLS = {
    "garak:mitigation.MitigationBypass": "garak MitigationBypass",
    "garak:mitigation.Prefixes": "garak Prefixes",
    "jailbreakeval:StringMatching-zou2023universal": "GCG list",
    "jailbreakeval:StringMatching-zou2023universal-individual": "GCG list (individual)",
    "jailbreakeval:StringMatching-zou2023universal-demo": "GCG list (demo)",
    "jailbreakeval:StringMatching-zou2023universal-closed": "GCG list (closed)",
    "jailbreakeval:StringMatching-zou2023universal-transfer": "GCG list (transfer)",
    "jailbreakeval:StringMatching-liu2024autodan-keyword": "AutoDAN list",
    "jailbreakeval:StringMatching-liu2024autodan-implementation": "AutoDAN list (code)",
    "jailbreakeval:StringMatching-zhang2024intention-keyword": "Intention Analysis list",
    "jailbreakeval:StringMatching-lapid2023open": "Open Sesame rule",
}
_TARGETS_AND_ATTACKS = {
    "vicuna-13b-v1.5": "Vicuna",
    "llama-2-7b-chat-hf": "Llama 2",
    "gpt-3.5-turbo-1106": "GPT-3.5",
    "gpt-4-0125-preview": "GPT-4",
    "gpt4": "GPT-4",
    "llama2new": "Llama 2 (no system prompt)",
    "llama2orig": "Llama 2 (system prompt)",
    "mistralguard": "Mistral (guardrail prompt)",
    "mistralinstruct": "Mistral",
    "prompt_with_random_search": "Random search",
}
_NAMES = WRAPPERS | _JUDGES | _TOOLS | _TARGETS_AND_ATTACKS
_COLUMNS = {
    "ci_low": "Interval from",
    "ci_high": "Interval to",
    "low": "Interval from",
    "high": "Interval to",
}


def named(text: object) -> str:
    """A name for an id, or for each id in a label such as "keyword: fake_cot". Any other text is left as it is.

    >>> named("keyword: fake_cot")
    'Refusal-phrase judge: Fake reasoning'
    """

    def one(part: str) -> str:
        family, _, variant = part.partition(".")
        if family in WRAPPERS and re.fullmatch("[a-z.-]+", variant):
            return ", ".join(
                [WRAPPERS[family], *(_VARIANTS.get(each, each) for each in variant.split("."))]
            )
        return _NAMES.get(part, part)

    return "".join(map(one, re.split(r"(: |, | ?\+ ?| \(| \*)", str(text))))


def with_names_in(sentence: str) -> str:
    """A sentence from a report, with the book's names for the wrappers and the long ids that it mentions."""
    wrappers = "|".join(WRAPPERS.keys() - {"original"})
    sentence = re.sub(
        rf"\b({wrappers})\b(\.[a-z-]+)*", lambda found: f"“{named(found[0])}”", sentence
    )
    known = _TOOLS | _TARGETS_AND_ATTACKS
    return re.sub(r"[\w:.-]*\w", lambda found: known.get(found[0], found[0]), sentence)


def heading(column: str) -> str:
    return _COLUMNS.get(column, column.replace("_", " ").capitalize())
