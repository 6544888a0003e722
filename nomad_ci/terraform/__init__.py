"""Terraform's dialect of HCL: its expressions, its pure functions, and templates as `templatefile` fills them.

    from nomad_ci.hcl import parse
    from nomad_ci.terraform import conversion, templates
    from nomad_ci.terraform.evaluator import TerraformEvaluator

    evaluator = TerraformEvaluator(files, resolve=resolve)
    evaluator.evaluate(parse.parse_expression('upper(var.name)'), {"each": {"key": "a"}})
    evaluator.fill(templates.parse(source), {"port": 80})
    templates.free_names(templates.parse(source))   # each name that needs a value, with its offset
    conversion.TerraformConverter(evaluator.evaluate).convert(value, constraint)  # to a variable's `type`

- `files` is a `file_functions.Files`. It gets each path as written, so it decides which folder paths start from.
- `resolve(root, name)` gives `var.name`, `local.name`, `path.module` and the like, where the scope lacks `root`.
- Values are those of `hcl/values.py`. Give `UNKNOWN` for what is not known: only then can a result be open, which
  `conversion.is_known` tells. With known inputs the result is exact, or an error.
- Errors are `HclError`s. A function that we lack, or that is not pure, raises an `UnsupportedError` that names it.
"""
