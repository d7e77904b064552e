graph_deps = [store_dep, target_dep, dependency('zlib')]

graph_dep = declare_dependency(
  link_with: static_library('graph', 'fan_out.c', 'graph.c', 'identity.c', 'open.c', 'print.c',
                            'stores.c', 'walk.c', dependencies: graph_deps),
  dependencies: graph_deps)
