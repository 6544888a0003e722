"""The built-in functions that a rule may call. Each computes from its arguments alone, or reads the clock.

This lists what is allowed, so a function that a later conftest adds is refused until someone has looked at it.
Left out on purpose: `http.send`, `net.lookup_ip_addr`, `opa.runtime`, the JSON Schema functions, which fetch a `$ref`,
and all of conftest's own: even `parse_config` reads files, through Jsonnet's `import`.
"""

from typing import Any

# By their number of arguments. Operators, `in` and template strings are calls too.
_BY_ARITY = {
    0: "time.now_ns rego.metadata.rule rego.metadata.chain",
    1: """
        abs ceil floor round count sum product max min sort to_number type_name walk trace
        is_array is_boolean is_null is_number is_object is_set is_string
        lower upper trim_space strings.reverse array.reverse array.flatten union intersection object.keys object.union_n
        regex.is_valid glob.quote_meta semver.is_valid units.parse units.parse_bytes net.cidr_is_valid net.cidr_merge
        json.marshal json.unmarshal json.is_valid yaml.marshal yaml.unmarshal yaml.is_valid hex.encode hex.decode
        base64.encode base64.decode base64.is_valid base64url.encode base64url.decode
        urlquery.encode urlquery.decode urlquery.encode_object urlquery.decode_object
        crypto.md5 crypto.sha1 crypto.sha256 uuid.parse internal.template_string
        time.parse_duration_ns time.parse_rfc3339_ns time.date time.clock time.weekday time.format
    """,
    2: """
        equal neq lt lte gt gte plus minus mul div rem and or internal.member_2 numbers.range format_int
        concat contains startswith endswith indexof indexof_n split sprintf
        trim trim_left trim_right trim_prefix trim_suffix
        strings.any_prefix_match strings.any_suffix_match strings.count strings.replace_n
        regex.match regex.split regex.globs_match semver.compare time.parse_ns time.diff
        array.concat object.filter object.remove object.subset object.union json.filter json.patch json.remove
        graph.reachable graph.reachable_paths net.cidr_contains net.cidr_contains_matches net.cidr_intersects
        bits.and bits.or bits.xor bits.lsh bits.rsh
    """,
    3: """
        internal.member_3 replace substring array.slice object.get numbers.range_step glob.match
        regex.replace regex.find_n regex.find_all_string_submatch_n
    """,
    4: "regex.template_match time.add_date",
}
ARITIES = {name: arity for arity, names in _BY_ARITY.items() for name in names.split()}


def capabilities() -> dict[str, Any]:
    """The document for conftest's `--capabilities`. It gives no types, as each function checks its own when it runs."""
    anything = {"type": "any"}
    signatures = {name: {"args": [anything] * arity, "result": anything} for name, arity in ARITIES.items()}
    signatures |= {name: {"args": [anything] * 2, "result": anything} for name in ("eq", "assign")}
    signatures |= {"print": {"variadic": anything}, "internal.print": {"args": [anything]}}
    return {
        "builtins": [
            {"name": name, "decl": {"type": "function", **signature}, "relation": name == "walk"}
            for name, signature in signatures.items()
        ],
        "features": ["rego_v1", "keywords_in_refs", "template_strings"],
        "allow_net": [],
    }
