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

nav:
  - index.md
  - Recipes:
      - recipes/two-groups.md
      - recipes/repeated-measures.md
      - recipes/grouped-counts.md
      - recipes/select-variables.md
      - recipes/forecast.md
      - recipes/my-own-models.md
      - recipes/my-derivation.md
  - Models:
      - point-null.md
      - tables.md
      - anova.md
      - linear.md
      - mixed-models.md
      - logistic.md
      - counts.md
      - grouped-glm.md
      - selection.md
      - multivariate.md
      - gaussian-process.md
  - Working with a fit:
      - results.md
      - questions.md
      - plots.md
      - workflow.md
      - validation.md
      - evidence.md
      - model-comparison.md
  - Reference:
      - formulas.md
      - command-line.md
      - from-r.md
      - api.md
      - Docstrings:
          - reference/models.md
          - reference/inference.md
          - reference/plots.md
  - Behind the numbers:
      - benchmarks.md
      - Methods and accuracy:
          - methods/evidence.md
          - methods/evidence-suite.md
          - methods/published-models.md
          - methods/validation.md
          - methods/integration.md
          - methods/point-null.md
          - methods/anova.md
          - methods/linear.md
          - methods/mixed-models.md
          - methods/questions.md
          - methods/logistic.md
          - methods/counts.md
          - methods/grouped-glm.md
          - methods/selection.md
          - methods/multivariate.md
          - methods/gaussian-process.md
          - methods/summary-rows.md
      - architecture.md
