site_name: arrowshape
strict: true
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - type.md
  - verbs.md
  - computing.md
  - images.md
  - models.md
  - dialects.md
  - serving.md
  - recipes.md
  - stores.md
  - other-tools.md
  - files.md
  - command-line.md
  - scale.md
  - formats.md
  - performance.md
  - limits.md
  - architecture.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            extensions: [docs/verbs_as_methods.py]
            inherited_members: true
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false
