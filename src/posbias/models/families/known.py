"""The families whose configs `predict` understands, by their `model_type`.

A config does not say which of its fields the model heeds, so any other family is refused. tests/test_configs.py holds
each of these against the built model.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


WITHOUT_ROPE = _names("""
    bart bert bert-generation big_bird bigbird_pegasus biogpt blenderbot blenderbot-small bloom camembert ctrl
    data2vec-text electra ernie git gpt-sw3 gpt2 gpt_bigcode gpt_neo jamba kimi_linear marian mbart megatron-bert mpt
    mvp nemotron_h openai-gpt opt pegasus plbart rembert roberta roberta-prelayernorm roc_bert trocr whisper xglm
    xlm-roberta xlm-roberta-xl
""")
ROPE_ONLY_IN_WINDOWS = _names("afmoe cohere2 cohere2_moe exaone4 exaone_moe flint kolibri1 lara_mini")

RECURRENT = _names("falcon_mamba mamba mamba2 rwkv xlstm")
"""No layer is attention."""

ONE_WINDOW = _names("doge ministral3 mistral mixtral phi3 phi4_multimodal phimoe qwen3_moe starcoder2")
"""Every layer has the `sliding_window`, if there is one."""

BY_LAYER = ROPE_ONLY_IN_WINDOWS | _names("""
    bailing_hybrid bamba beam cwm dots1 ergo gemma2 gemma3_text gemma3n_text gemma4_text gemma4_unified_text gpt_neo
    gpt_oss granite_swa granitemoe_swa granitemoehybrid jamba kimi_linear laguna lfm2 lfm2_moe lfm3 llama4_text mellum
    mimo_v2_flash minimax minimax_m3_vl_text ministral modernbert-decoder muse_glimmer_text muse_spark_text nemotron_h
    olmo3 olmo_hybrid qwen2 qwen2_5_vl_text qwen2_moe qwen2_vl_text qwen3 qwen3_5_moe_text qwen3_5_text qwen3_next
    recurrent_gemma smollm3 vaultgemma
""")
"""The config lists a type for each layer."""

CAUSAL = (WITHOUT_ROPE - BY_LAYER) | _names("""
    apertus apertus1p5_text arcee aria_text axk1 bitnet codegen cohere cosmos3_edge_text dbrx deepseek_v2 deepseek_v3
    ernie4_5 ernie4_5_moe exaone falcon flex_olmo gemma glm glm4 glm4_moe glm4_moe_lite glm4v_moe_text glm4v_text
    glm_ocr_text gpt_neox gpt_neox_japanese gptj granite granite_docling_text granitemoe granitemoeshared helium
    hunyuan_v1_dense hunyuan_v1_moe hy_v3 hyperclovax internlm3 iquestcoder jais2 jetmoe llama minicpm3 minicpm5_moe
    minimax_m2 molmo2_text molmo3_text moshi nanochat nemotron olmo olmo2 olmoe param2moe persimmon phi
    qwen3_vl_moe_text qwen3_vl_text roformer sarvam_mla sarvam_moe seed_oss solar_open stablelm youtu
""")
"""Every layer sees all earlier tokens, whatever the config says of windows."""

UNDERSTOOD = RECURRENT | ONE_WINDOW | BY_LAYER | CAUSAL
