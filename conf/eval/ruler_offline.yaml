# The six RULER tasks that need no download.
tasks:
  - ruler_niah_single_1
  - ruler_niah_multikey_2
  - ruler_niah_multikey_3
  - ruler_vt
  - ruler_cwe
  - ruler_fwe
