"""Our driver of Lark's tables against Lark's own parser, on sentences drawn from each grammar."""

import random
from collections import defaultdict

import pytest
from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedInput

import meshir
from meshir.ir.dialect import find_dialect
from meshir.ir.locations import Source
from meshir.ir.syntax import ValueName
from meshir.parser.dialect_grammar import grammar_of
from meshir.parser.engine import Engine, Grammar
from meshir.parser.tables import ISLANDS, bundled_grammar
from meshir.parser.terms import core_tables

MARKS = dict(zip(ISLANDS, "αβγδε"))  # each stands for a whole island
EXAMPLES = {
    **MARKS,
    "VALUE": "%v",
    "TENSOR_HEAD": "tensor<2x",
    "NAME": "some_name",
    "FLOAT": "1.5",
    "INTEGER": "7",
    "STRING": '"s"',
    "SYMBOL": "@f",
    "BLOCK": "^b",
    "HASH_NAME": "#a",
    "BANG_NAME": "!t",
}


class Driver(Engine):
    def starts_island(self, island, token):
        return any(MARKS[name] == token and ISLANDS[name] == island for name in ISLANDS)

    def read_island(self, island, stack):
        self.offset += 1
        return self.text[self.offset - 1]


def plain(value):
    match value:
        case Tree():
            return [str(value.data), *map(plain, value.children)]
        case ValueName():
            return f"%{value.name}"
        case tuple((child, _)):
            return ["located", plain(child)]
        case list():
            return list(map(plain, value))
    return value and str(value).strip()


def ours(grammar, start, tokens):
    text = " ".join(tokens)
    driver = Driver(Source(text, "<test>"))
    try:
        tree = driver.read(grammar, start)
    except meshir.Error:
        return "rejected"
    return plain(tree) if driver.offset == len(text) else "rejected"


def larks(lark, start, tokens):
    parser = lark.parse_interactive(start=start)
    try:
        for token in tokens:
            is_name = token.isidentifier()  # a keyword is a name where it is not expected
            kind = (
                "NAME"
                if is_name and token.type not in (*EXAMPLES, *parser.choices())
                else token.type
            )
            parser.feed_token(Token(kind, token.value))
        return plain(parser.feed_eof())
    except UnexpectedInput:
        return "rejected"


def sentence(symbol, rules, spellings, chance, depth=0):
    if symbol in spellings:
        return [Token(symbol, spellings[symbol])]
    body = chance.choice(rules[symbol]) if depth < 12 else min(rules[symbol], key=len)
    return [token for part in body for token in sentence(part, rules, spellings, chance, depth + 1)]


@pytest.mark.parametrize("name", ["mlir", "builtin", "func", "stablehlo", "chlo", "sdy"])
def test_the_driver_gives_larks_trees_and_rejects_what_lark_rejects(name):
    if name == "mlir":
        text, tables = bundled_grammar("mlir.lark"), core_tables()
    else:
        dialect = grammar_of(find_dialect(name))
        text, tables = dialect.text, dialect.tables
    starts = list(tables.entry_points)
    lark = Lark(
        f"{text}\n{bundled_grammar('common.lark')}", parser="lalr", lexer="basic", start=starts
    )
    spellings = {terminal.name: terminal.pattern.value for terminal in lark.terminals} | EXAMPLES
    rules = defaultdict(list)
    for rule in lark.rules:
        rules[rule.origin.name].append([symbol.name for symbol in rule.expansion])
    actions = {str(rule.alias or rule.origin.name) for rule in lark.rules}
    grammar = Grammar(tables, {a: lambda *parts, a=a: [a, *parts] for a in actions if a[0] != "_"})
    chance, verdicts = random.Random(0), []
    for start in starts:
        for _ in range(10 + 400 // len(starts)):
            tokens = sentence(start, rules, spellings, chance)
            damaged, at = list(tokens), chance.randrange(len(tokens) + 1)
            damaged[at : at + 1] = chance.sample(tokens, min(len(tokens), chance.randrange(3)))
            for case in (tokens, damaged):
                expected = larks(lark, start, case)
                assert ours(grammar, start, case) == expected, (start, " ".join(case))
                verdicts.append(expected == "rejected")
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.6
