# Makes `spack install` warn if TORCHHOOKS_SPACK is on and Spack has not loaded torchhooks. Add it with:
#     spack config add -f "$(torchhooks path spack-warning)"
# No code of torchhooks runs in such a Spack, and this condition is the only Python that its configuration can hold.
# The condition is never true, so nothing is included. It names no file, so it outlives torchhooks and its Python.
include:
- path: torchhooks-warning
  optional: true
  when: >-
    (lambda sys: env.get('TORCHHOOKS_SPACK', '').strip().lower() in ('on', '1', 'true', 'yes')
    and 'install' in sys.argv and 'torchhooks.spack.switch' not in sys.modules
    and bool(print('==> torchhooks: warning: TORCHHOOKS_SPACK is on, but this Spack runs on', sys.executable,
    'and has not loaded torchhooks, so nothing is cured or checked. Install torchhooks there, or set SPACK_PYTHON',
    file=sys.stderr)))(__import__('sys'))
