"""Prints the running Python's entry of opcodes.go. The tests compare the two."""

import opcode
import sys

MINOR = sys.version_info[1]
ROLES = {
    "EXTENDED_ARG": "x",
    "LOAD_FAST": "v",
    "LOAD_FAST_CHECK": "v",
    "LOAD_FAST_BORROW": "v",
    "LOAD_FAST_LOAD_FAST": "w",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": "w",
    "STORE_FAST": "t",
    "STORE_FAST_STORE_FAST": "u",
    "STORE_FAST_LOAD_FAST": "s",
    "LOAD_DEREF": "v" if MINOR >= 11 else "c",
    "LOAD_GLOBAL": "G" if MINOR >= 11 else "g",
    "LOAD_NAME": "g",
    "LOAD_ATTR": "A" if MINOR >= 12 else "a",
    "LOAD_METHOD": "a",
    "INSTRUMENTED_LINE": "?",
    "INSTRUMENTED_INSTRUCTION": "?",
    "ENTER_EXECUTOR": "?",
}


def generic_names() -> "dict[int, str]":
    """The name of each opcode, or of the one that it is a faster form of."""
    names = {number: name for name, number in opcode.opmap.items()}
    numbers = dict(getattr(opcode, "_specialized_opmap", {}))
    unused = (number for number in range(256) if number not in names)
    numbers.update(zip(getattr(opcode, "_specialized_instructions", ()), unused))
    for generic, forms in getattr(opcode, "_specializations", {}).items():
        names.update({numbers[form]: generic for form in forms})
    return names


def role(number: int, name: str) -> str:
    if number in opcode.hasjabs:
        return "j"
    # The jump that takes no interrupt is never that of a loop.
    if "JUMP_BACKWARD" in name and "NO_INTERRUPT" not in name:
        return "b"
    return ROLES.get(name, ".")


def caches(name: str) -> str:
    sizes = getattr(opcode, "_inline_cache_entries", {})
    if isinstance(sizes, list):
        sizes = dict(zip(opcode.opname, sizes))
    return chr(ord("0") + sizes.get(name.replace("INSTRUMENTED_", ""), 0))


def main() -> None:
    names = generic_names()
    roles = "".join(role(number, names.get(number, "")) for number in range(256))
    sizes = "".join(caches(names.get(number, "")) for number in range(256))
    print(f"\t{MINOR}: {{")
    for field, text in ("roles", roles), ("caches", sizes):
        print(f'\t\t{field}: "" +\n\t\t\t"{text[:128]}" +\n\t\t\t"{text[128:]}",')
    print("\t},")


main()
