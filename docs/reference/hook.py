"""Tell MkDocs to document every public name of the package that a page's ``package:`` names."""

from importlib import import_module


def on_page_markdown(markdown, page, **_):
    if "package" not in page.meta:
        return markdown
    package = import_module(page.meta["package"])
    found = (getattr(package, name) for name in package.__all__)
    paths = (f"{getattr(each, '__module__', '')}.{each.__name__}".lstrip(".") for each in found)
    return markdown + "".join(f"\n\n::: {path}" for path in paths)
