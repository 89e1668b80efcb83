"""Topic patterns in a trie of words.

A key is matched by keeping the set of nodes that its words so far can reach. So the time is at most
its words times the nodes, however many `#` there are, and patterns that part from it cost nothing.
"""

from typing import Generic, TypeVar

Value = TypeVar("Value")


def _words(key: str) -> list[str]:
    return key.split(".") if key else []


class _Node(Generic[Value]):
    __slots__ = ("children", "repeats", "values")

    def __init__(self, repeats: bool = False) -> None:
        self.children: dict[str, _Node[Value]] = {}
        self.values: dict[Value, None] = {}
        self.repeats = repeats  # it stands for a `#`


def _reach(reached: dict[_Node[Value], None], node: _Node[Value] | None) -> None:
    """Adds the node, and each `#` after it, since that can stand for no words."""
    while node is not None and node not in reached:
        reached[node] = None
        node = node.children.get("#")


class Trie(Generic[Value]):
    def __init__(self) -> None:
        self._root: _Node[Value] = _Node()

    def add(self, pattern: str, value: Value) -> None:
        node = self._root
        for word in _words(pattern):
            if word not in node.children:
                node.children[word] = _Node(repeats=word == "#")
            node = node.children[word]
        node.values[value] = None

    def remove(self, pattern: str, value: Value) -> None:
        words, path = _words(pattern), [self._root]
        for word in words:
            if (child := path[-1].children.get(word)) is None:
                break
            path.append(child)
        else:
            path[-1].values.pop(value, None)
        while len(path) > 1 and not (path[-1].values or path[-1].children):
            path.pop()
            del path[-1].children[words[len(path) - 1]]

    def match(self, key: str) -> list[Value]:
        reached: dict[_Node[Value], None] = {}
        _reach(reached, self._root)
        for word in _words(key):
            before, reached = reached, {}
            for node in before:
                if node.repeats:
                    _reach(reached, node)
                _reach(reached, node.children.get(word))
                _reach(reached, node.children.get("*"))
        values: list[Value] = []
        for node in reached:
            values += node.values
        return values
