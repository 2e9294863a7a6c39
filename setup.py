from setuptools import find_packages, setup

setup(
    packages=[*find_packages("src"), "sensiscan.bundled"],
    package_dir={"": "src", "sensiscan.bundled": "models"},
    package_data={
        "": ["py.typed", "*.pyi", "templates/*", "static/*"],
        "sensiscan.bundled": ["*/*"],
    },
    include_package_data=False,
    cffi_modules=["native/build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
