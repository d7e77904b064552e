admin_dep = declare_dependency(
  link_with: static_library('admin', 'channel.c', 'wire.c', dependencies: [util_dep, json_dep]),
  dependencies: [util_dep, json_dep])
