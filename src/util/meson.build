json_dep = dependency('json-c', version: '>= 0.15')

util_dep = declare_dependency(
  link_with: static_library('util', 'arena.c', 'describe.c', 'error.c', 'hooks.c', 'library.c',
                            'options.c', 'random.c', 'server_socket.c', 'size.c',
                            include_directories: includes, dependencies: json_dep),
  include_directories: includes)
