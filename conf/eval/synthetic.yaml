# Generated data for each of HELMET's seven categories. No download and no judge.
tasks:
  - synthetic_json_kv
  - synthetic_multikey
  - synthetic_multivalue
  - synthetic_rag
  - synthetic_rerank
  - synthetic_icl
  - synthetic_long_qa
  - synthetic_long_choice
  - synthetic_summary
  - synthetic_cited_prose
  - synthetic_cited_list
