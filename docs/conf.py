from importlib.metadata import version as installed

project = 'pyg-cutoff-decoders'
release = installed(project)
copyright = 'the pyg-cutoff-decoders developers'

extensions = ['myst_parser', 'sphinx.ext.autodoc', 'sphinx.ext.napoleon']
myst_heading_anchors = 2
myst_enable_extensions = ['deflist']
exclude_patterns = ['_build']
autodoc_member_order = 'bysource'
autodoc_typehints = 'none'
autodoc_inherit_docstrings = False
html_theme = 'furo'
html_title = project
