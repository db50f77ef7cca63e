site_name: langchain-governor
site_description: Costs, caps and context limits for LangChain agents, with no gateway.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

# In strict mode, a warning fails the build: so every page is in `nav`, and every link and anchor exists.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            filters: # Members that only the package itself calls.
              - "!^(_|around_|on_tool_start|route|check_key$)"
              - "!^(rule|bucket_labels|wants_preflight|filled_profiles|locate|forget_unseen|to_message)$"
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Costs and caps:
      - accounting.md
      - labels.md
      - limits.md
      - pricing.md
      - stores.md
  - Requests:
      - context.md
      - policies.md
      - routing.md
  - Models:
      - providers.md
      - registry.md
      - configuration.md
  - Agents:
      - deep-agents.md
      - langgraph.md
      - agent-profiles.md
      - functions.md
      - testing.md
  - Where the money went:
      - reports.md
      - cli.md
      - telemetry.md
  - Reference:
      - migrating.md
      - privacy.md
      - performance.md
      - compatibility.md
      - architecture.md
      - api.md
