plan_deps = [format_dep, files_dep, admin_dep]

plan_dep = declare_dependency(
  link_with: static_library('plan',
    'check.c', 'copy_file.c', 'copy_in.c', 'copy_out.c', 'create.c', 'describe.c', 'files.c',
    'find.c', 'guard.c', 'images.c', 'names.c', 'options.c', 'plan.c', 'resize.c', 'scan.c',
    'edit.c', 'extract.c', 'list.c', 'search.c', 'snapshot.c', 'source.c', 'stack.c',
    'served/ask.c', 'served/backup.c', 'served/describe.c', 'served/resize.c',
    'table/listing.c', 'table/load.c', 'table/parse.c', 'table/partitions.c',
    implicit_include_directories: false, # It has a search.h, and so has the C library.
    dependencies: plan_deps),
  dependencies: plan_deps)
