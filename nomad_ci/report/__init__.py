"""Reports as text, Markdown and JSON: values in, text out."""
