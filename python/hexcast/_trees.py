"""How a method's arguments and results nest, read from the trees that docs/format.md describes.

A tree names Python types. It comes from a file that may be untrusted, so those names are never imported."""

from __future__ import annotations

import json
import sys
from collections import OrderedDict, deque, namedtuple
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, count
from typing import Any

from hexcast._errors import Error, InputError, suggestion
from hexcast._tensors import as_complex, as_real, is_tensor

_NAMED_TUPLE = "collections.namedtuple"
_SEQUENCES: dict[str, Any] = {"builtins.tuple": tuple, "builtins.list": list, "collections.deque": deque}
_MAPPINGS: dict[str, Any] = {
    "builtins.dict": dict,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": dict,
}
_NOT_FIXED: Any = object()


class Record(dict[str, Any]):
    """Stands in for a result's own class, such as Hugging Face's: `result.logits` and `result["logits"]` both work."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class Tree:
    kind: str | None = None  # None for a leaf
    children: Sequence[Tree] = ()
    keys: Sequence[Any] | None = None  # the children's keys or field names
    context: Any = None  # whatever else PyTorch needs to rebuild the container
    name: str | None = None  # for a leaf, the name of its input or output
    value: Any = _NOT_FIXED
    is_complex: bool = False

    def names(self) -> list[str]:
        return [self.name] if self.name else [name for child in self.children for name in child.names()]


def _keys_in(context: Any, length: int) -> list[Any] | None:
    if isinstance(context, dict):
        context = context.get("dict_context")
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # a data class lists its fields, and then those that are None
    fits = isinstance(context, list) and len(context) == length and not any(isinstance(k, list | dict) for k in context)
    return context if fits else None


def _read(node: dict[str, Any], default_names: Iterator[str | None]) -> Tree:
    if node["type"] is None:
        name = node.get("name", next(default_names))
        return Tree(name=name, value=node.get("value", _NOT_FIXED), is_complex="complex" in node)
    children = [_read(child, default_names) for child in node["children_spec"]]
    try:
        context = json.loads(node["context"])
    except (TypeError, ValueError):
        context = node["context"]
    return Tree(node["type"], children, node.get("names") or _keys_in(context, len(children)), node["context"])


def _parse(text: str, default_names: Iterator[str | None]) -> Tree:
    try:
        return _read(json.loads(text)[1], default_names)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Error(f"the nesting of a method's arguments or results is malformed: {error!r}", "bad_file") from None


def _torch_trees() -> Any:
    return sys.modules.get("torch.utils._pytree")


def _children_of(tree: Tree, value: Any, path: str, strict: bool) -> Sequence[Any]:
    if tree.keys is not None and isinstance(value, Mapping):
        if all(key in value for key in tree.keys) and not (strict and len(value) > len(tree.keys)):
            return [value[key] for key in tree.keys]
    elif isinstance(value, tuple | list | deque):
        if len(value) == len(tree.children) and tree.kind not in _MAPPINGS:
            return value
    elif tree.kind not in _MAPPINGS and tree.keys and all(hasattr(value, str(key)) for key in tree.keys):
        return [getattr(value, key) for key in tree.keys]
    elif _torch_trees() and (registered := _torch_trees().SUPPORTED_NODES.get(type(value))):
        children: list[Any] = registered.flatten_fn(value)[0]
        if len(children) == len(tree.children) and not isinstance(value, Mapping):
            return children
    wanted = f"the keys {list(tree.keys)}" if tree.keys is not None else f"{len(tree.children)} items"
    given = list(value) if isinstance(value, Mapping) else len(value) if isinstance(value, tuple | list) else None
    raise InputError(
        f"{path} was exported as a {str(tree.kind).rpartition('.')[2]} with {wanted}, "
        f"but is given a {type(value).__name__}{'' if given is None else f' with {given}'}"
    )


def _is_same(value: Any, fixed: Any) -> bool:
    return not is_tensor(value) and bool(value == fixed or (value != value and fixed != fixed))


def _gather(tree: Tree, value: Any, path: str, strict: bool, found: dict[str, Any]) -> None:
    if value is None and tree.names():
        return
    if tree.kind is not None:
        labels = tree.keys or range(len(tree.children))
        for label, child, item in zip(labels, tree.children, _children_of(tree, value, path, strict), strict=False):
            _gather(child, item, f"{path}[{label!r}]", strict, found)
    elif tree.name:
        found[tree.name] = as_real(value) if tree.is_complex else value
    elif tree.value is not _NOT_FIXED and not _is_same(value, tree.value):
        given = "a tensor" if is_tensor(value) else repr(value)
        raise InputError(f"{path} was fixed at {tree.value!r} by the export, but is given {given}. Export it again")


def _are_leaves(trees: Iterable[Tree], names: Sequence[str]) -> bool:
    """Whether the trees are just the real tensors of those names."""
    return [None if tree.is_complex else tree.name for tree in trees] == list(names)


class Parameters:
    """Matches a call's arguments to a method's inputs. What is not given is left out of the result."""

    def __init__(self, tree_text: str | None, input_names: Sequence[str]) -> None:
        self._trees = {name: Tree(name=name) for name in input_names}
        self._positional = list(input_names)
        if tree_text:
            self._follow(_parse(tree_text, (None for _ in count())))
        self._leaves = {name for tree in self._trees.values() for name in tree.names()}
        # True if the positional arguments are exactly the inputs, in their order.
        self.are_inputs = list(self._trees) == self._positional and _are_leaves(self._trees.values(), input_names)

    def _follow(self, root: Tree) -> None:
        if len(root.children) != 2:
            raise Error("the nesting of a method's arguments is malformed", "bad_file")
        args, kwargs = root.children
        names = chain(root.keys or (), (None for _ in count()))
        self._positional = [next(names) or tree.name or f"args_{i}" for i, tree in enumerate(args.children)]
        keywords = dict(zip(kwargs.keys or (), kwargs.children, strict=False))
        self._trees = dict(zip(self._positional, args.children, strict=True)) | keywords
        # Keywords are stored in the order of the export's call, which may differ from the module's signature. So a
        # keyword may be passed by position only if it is the only one.
        if len(keywords) == 1:
            self._positional += keywords

    def __len__(self) -> int:
        return len(self._trees)

    def __str__(self) -> str:
        keywords = [name for name in self._trees if name not in self._positional]
        return f"({', '.join([*self._positional, *(['*', *keywords] if keywords else [])])})"

    def _knows(self, key: object) -> bool:
        return key in self._trees or key in self._leaves

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], strict: bool = True) -> dict[str, Any]:
        """Maps arguments to input names. Unknown keywords are an error if `strict`, and are otherwise ignored."""
        if len(args) > len(self._positional):
            raise InputError(f"the method takes {self}, but is given {len(args)} positional arguments")
        given, found = dict(zip(self._positional, args, strict=False)), {}
        for key, value in kwargs.items():
            if key in given:
                raise InputError(f"{key!r} is given twice")
            if key in self._trees:
                given[key] = value
            elif key in self._leaves:
                found[key] = value
            elif strict:
                raise InputError(f"the method takes {self}, not {key!r}{suggestion(key, self._trees)}")
        for key, value in given.items():
            _gather(self._trees[key], value, key, strict, found)
        return found

    def bind_batch(self, batch: Any) -> tuple[dict[str, Any], Any]:
        """Splits what a data loader yields into the method's inputs, and the mapping or list that may hold a target."""
        if isinstance(batch, Mapping):
            is_keywords = any(map(self._knows, batch)) or not self._takes_container_first()
            return self.bind((), batch, False) if is_keywords else self.bind((batch,), {}, False), batch
        items = list(batch) if isinstance(batch, tuple | list) else [batch]
        if items and self._holds_all_arguments(items[0]):
            return self.bind_batch(items[0])[0], items[1:]
        given = {}
        for name in self._positional:
            # An argument that export fixed to a constant may be omitted, so a tensor at its position belongs to a later
            # argument.
            if items and (self._trees[name].names() or not is_tensor(items[0])):
                given[name] = items.pop(0)
        return self.bind((), given, False), items

    def _takes_container_first(self) -> bool:
        return bool(self._positional) and self._trees[self._positional[0]].kind is not None

    def _holds_all_arguments(self, item: Any) -> bool:
        if isinstance(item, Mapping):
            return any(map(self._knows, item))
        return isinstance(item, tuple | list) and not self._takes_container_first() and any(map(is_tensor, item))


@cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name if name.isidentifier() else "Result", fields, rename=True)


def _in_own_class(tree: Tree, items: list[Any]) -> Any:
    """Rebuilds a result in its original class. Returns None unless that class is registered with PyTorch here."""
    trees = _torch_trees()
    own_class = trees.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(tree.context if tree.kind == _NAMED_TUPLE else tree.kind)
    if own_class is None or tree.kind == _NAMED_TUPLE:
        return own_class and own_class(*items)
    read_context = trees.SUPPORTED_SERIALIZED_TYPES[own_class].from_dumpable_context or json.loads
    return trees.SUPPORTED_NODES[own_class].unflatten_fn(items, read_context(tree.context))


def _build(tree: Tree, outputs: Mapping[str, Any], as_torch: bool) -> Any:
    if tree.kind is None:
        if tree.name and tree.name in outputs:
            return as_complex(outputs[tree.name]) if tree.is_complex else outputs[tree.name]
        return None if tree.value is _NOT_FIXED else tree.value
    items = [_build(child, outputs, as_torch) for child in tree.children]
    if tree.kind in _SEQUENCES:
        return _SEQUENCES[tree.kind](items)
    if as_torch and tree.kind not in _MAPPINGS and (result := _in_own_class(tree, items)) is not None:
        return result
    if tree.keys is None:
        return tuple(items)
    if tree.kind == _NAMED_TUPLE:
        return _named_tuple(str(tree.context).rpartition(".")[2], tuple(tree.keys))(*items)
    return _MAPPINGS.get(tree.kind, Record)(zip(tree.keys, items, strict=True))


class Results:
    """Puts a method's outputs in the module's structure."""

    def __init__(self, tree_text: str | None, output_names: Sequence[str]) -> None:
        leaves = [Tree(name=name) for name in output_names]
        self._tree = leaves[0] if len(leaves) == 1 else Tree("builtins.tuple", leaves)
        if tree_text:
            self._tree = _parse(tree_text, (f"output_{index}" for index in count()))
        self._names, self._is_leaf = output_names, _are_leaves([self._tree], output_names)
        self._sequence = _are_leaves(self._tree.children, output_names) and _SEQUENCES.get(str(self._tree.kind))

    def build(self, outputs: Sequence[Any], as_torch: bool) -> Any:
        """`outputs` are in the order of their names."""
        if self._is_leaf:
            return outputs[0]
        if self._sequence:
            return self._sequence(outputs)
        return _build(self._tree, dict(zip(self._names, outputs, strict=True)), as_torch)
