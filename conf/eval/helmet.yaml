# HELMET's data under our own prompts. `ablate data` fetches it.
lengths: [8k, 16k, 32k, 64k]
tasks:
  - helmet_niah_mk_2
  - helmet_niah_mk_3
  - helmet_niah_mv
  - helmet_json_kv
  - helmet_nq
  - helmet_triviaqa
  - helmet_hotpotqa
  - helmet_popqa
  - helmet_msmarco
  - helmet_trec_coarse
  - helmet_trec_fine
  - helmet_banking77
  - helmet_clinc150
  - helmet_nlu
  - helmet_narrativeqa
  - helmet_infbench_qa
  - helmet_infbench_choice
  - helmet_infbench_sum
  - helmet_multi_lexsum
  - helmet_asqa
  - helmet_qampari
