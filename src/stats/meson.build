stats_dep = declare_dependency(
  link_with: static_library('stats', 'histogram.c', 'sample.c', dependencies: util_dep),
  dependencies: util_dep)
