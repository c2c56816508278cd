# RULER's 13 tasks. `ablate data` fetches the essays and the questions.
tasks:
  - ruler_niah_single_1
  - ruler_niah_single_2
  - ruler_niah_single_3
  - ruler_niah_multikey_1
  - ruler_niah_multikey_2
  - ruler_niah_multikey_3
  - ruler_niah_multivalue
  - ruler_niah_multiquery
  - ruler_vt
  - ruler_cwe
  - ruler_fwe
  - ruler_qa_1
  - ruler_qa_2
