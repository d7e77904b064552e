python_dir = get_option('python-dir')
if python_dir == ''
  python_dir = run_command(find_program('python3'), files('site_folder.py'), get_option('prefix'),
                           check: true).stdout().strip()
endif
install_subdir('lamina', install_dir: python_dir, exclude_directories: '__pycache__')
