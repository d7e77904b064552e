"""site_folder.py PREFIX: prints the folder for Python modules, relative to that prefix.

It is one that this Python searches, if the prefix has such a folder. sysconfig alone does not know
Debian's, which differ between /usr and /usr/local.
"""

import os
import site
import sys
import sysconfig

prefix = sys.argv[1]
usual = sysconfig.get_path("purelib", "posix_prefix", {"base": prefix})
folders = (os.path.relpath(folder, prefix) for folder in [*site.getsitepackages(), usual])
print(next(folder for folder in folders if folder.startswith("lib/")))
