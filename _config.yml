title: judgeflip
author: the judgeflip authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [.venv, _build, "**.ipynb_checkpoints"]

# papermill has executed the notebooks already.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

sphinx:
  config:
    # Jupyter Book's own list, without thebe, which throws in the browser.
    extensions:
      [sphinx_togglebutton, sphinx_copybutton, myst_nb, jupyter_book, sphinx_comments, sphinx_external_toc,
       sphinx_design, sphinx_book_theme, sphinx.ext.autodoc, judgeflip_tool.publishing.typesetting,
       judgeflip_tool.cli.reference]
    # So that a price such as $5 is not the start of a formula.
    myst_dmath_allow_space: false
    myst_dmath_allow_digits: false
    myst_heading_anchors: 3
    # The reference page. In a docstring, as in Markdown, backticks mark code.
    autodoc_default_options:
      {members: true, member-order: bysource, inherited-members: "BaseModel,BaseException", exclude-members: model_config}
    autodoc_typehints: none
    default_role: code
    add_module_names: false
    smartquotes_action: qe  # --limit keeps its two hyphens.
    html_use_index: false
    html_domain_indices: false
    html_static_path: [book/_static]
    html_css_files: [judgeflip.css]
    html_js_files: [[vega.js, {defer: defer}], [charts.js, {defer: defer}], [pages.js, {defer: defer}],
                    [playground.js, {defer: defer}], [search.js, {defer: defer}]]
    html_context: {default_mode: auto}
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
      logo: {text: judgeflip}
