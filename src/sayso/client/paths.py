"""The dotted paths in the `editable` and `hide` options. A path that passes through a list applies to every element."""

from collections.abc import Sequence

from sayso.client.schema import SchemaNode

# Maps a name to the paths below it. An empty subtree selects the whole value.
type PathTree = dict[str, PathTree]


def to_path_list(paths: Sequence[str]) -> list[str]:
    return [path.strip() for path in ([paths] if isinstance(paths, str) else paths)]


def build_path_tree(paths: Sequence[str], schema: SchemaNode) -> PathTree:
    """Raise TypeError if a path names a field that `schema` lacks: a misspelt `hide` would otherwise leak a value."""
    tree: PathTree = {}
    # Longest first, so that a path that selects a whole value replaces the paths below it.
    for path in sorted(to_path_list(paths), key=lambda path: -path.count(".")):
        node, subtree = schema, tree
        for name in [path] if path in schema.property_names else path.split("."):
            node = get_element_schema(node)
            is_scalar = node.type not in (None, "object")
            if name not in node.property_names and (node.property_names or is_scalar):
                known_names = ", ".join(node.property_names) or "none"
                raise TypeError(f"There is no field {name} in the path {path}. The fields there are: {known_names}.")
            if name not in node.property_names and name in get_element_schema(node.get_property(name)).property_names:
                raise TypeError(f"The path {path} passes through a mapping, so it needs a key before {name}.")
            node, subtree = node.get_property(name), subtree.setdefault(name, {})
        subtree.clear()
    return tree


def get_element_schema(schema: SchemaNode) -> SchemaNode:
    return schema.items if schema.type == "array" else schema
