"""Which members and enum values a stored type has, and which of them some JSON sets.

The type is read through pydantic's JSON Schema, which describes what is stored, however it is held in memory.
"""

from pydantic import TypeAdapter


class Members:
    def __init__(self, stored_type, mode="serialization", without=()):
        """`without` names members of the type itself that its writer leaves out."""
        self.schema = TypeAdapter(stored_type).json_schema(mode=mode)
        self.name = self.schema.get("title", "")
        for member in without:
            del self.schema["properties"][member]

    def all(self):
        """Such as `Summary.spent` and `Stage = failed`."""
        return set(self._all(self.schema, self.name))

    def set_in(self, documents):
        """A member at its default does not count: a reader that had lost it would come to the same value."""
        return {found for document in documents for found in self._set_in(self.schema, self.name, document)}

    def _forms(self, schema, name):
        """Each form that a value can take, with the name of its class if it has one."""
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            yield from self._forms(self.schema["$defs"][name], name)
        elif choices := schema.get("anyOf") or schema.get("oneOf"):
            for choice in choices:
                yield from self._forms(choice, name)
        else:
            yield schema, name

    def _all(self, schema, name):
        for form, owner in self._forms(schema, name):
            yield from (f"{owner} = {value}" for value in form.get("enum", ()))
            for key, member in _members(form).items():
                yield f"{owner}.{key}"
                yield from self._all(member, f"{owner}.{key}")
            if element := _element(form):
                yield from self._all(element, owner)

    def _set_in(self, schema, name, value):
        for form, owner in self._forms(schema, name):
            if value in form.get("enum", ()):
                yield f"{owner} = {value}"
            contents = _contents(value)
            for key, member in _members(form).items():
                if key in contents and _is_set(member, contents[key]):
                    yield f"{owner}.{key}"
                # A writer may leave out a default, and that is then how this value of an enum is stored.
                if contents:
                    yield from self._set_in(
                        member, f"{owner}.{key}", contents.get(key, member.get("default"))
                    )
            if element := _element(form):
                for content in contents.values():
                    yield from self._set_in(element, owner, content)


def _members(form):
    """Of a class by name, or of a tuple by position."""
    return form.get("properties") or dict(enumerate(form.get("prefixItems", ())))


def _element(form):
    """The schema of what a list or a dict holds."""
    element = form.get("items") or form.get("additionalProperties")
    if patterns := form.get("patternProperties"):
        (element,) = patterns.values()
    return element if isinstance(element, dict) else None


def _contents(value):
    if isinstance(value, list):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _is_set(member, value):
    if "const" in member:  # A format's version has only the one value.
        return True
    # A default that comes from a factory is not in the schema, and is empty.
    return value not in ([], {}) and ("default" not in member or value != member["default"])
