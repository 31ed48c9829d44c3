site_name: exactbayes
site_description: Bayesian models that come with the right answer
site_dir: build/site
use_directory_urls: false  # so that the built pages open from a folder, without a server
exclude_docs: "*.py"

theme:
  name: material
  font: false  # the pages then fetch nothing
  features: [content.code.copy, navigation.sections]

validation:
  anchors: warn
  omitted_files: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

hooks: [docs/reference/hook.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.venv/typed]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
