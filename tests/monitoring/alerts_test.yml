# For "promtool test rules". Each test lists every alert that fires, so an instance that is not listed must stay quiet.
# The instance "bad" has the fault. The others come near to it.
rule_files: [../../packaging/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: KcacheNotScraped
    interval: 1m
    input_series:
      - {series: 'up{job="kcached", instance="misnamed"}', values: 1x60}
      - {series: 'up{job="kcache", instance="late"}', values: _x29 1x30}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 16m, exp_samples: [{labels: '{alertname="KcacheNotScraped"}', value: 1}]}
      - {expr: *firing, eval_time: 31m, exp_samples: []}

  - name: KcacheDown
    interval: 1m
    input_series:
      - &scraped {series: 'up{job="kcache", instance="good"}', values: 1x120}
      - {series: 'up{instance="bad", job="kcache"}', values: 0x10 1x10}
      - {series: 'up{instance="restarted", job="kcache"}', values: 1 1 1 0 0 0 0 1x20}
      - {series: 'up{instance="other", job="node"}', values: 0x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="KcacheDown", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: KcacheDown, with a stuck event loop
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_answering{instance="bad"}', values: 0x10 1x10}
      - {series: 'kcache_answering{instance="busy"}', values: 1 0 0 1 0 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="KcacheDown", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: KcacheNotStoring
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_store_ok{instance="bad"}', values: 0x15 1x10}
      - {series: 'kcache_store_ok{instance="good"}', values: 1x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="KcacheNotStoring", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 17m, exp_samples: []}

  - name: KcacheDamagedEntries
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_damaged_total{instance="bad"}', values: 0x9 1x80}
      # This counter has an old count, which is then reset.
      - {series: 'kcache_damaged_total{instance="zeroed"}', values: 7x5 0x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="KcacheDamagedEntries", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 75m, exp_samples: []}

  - name: KcacheStoreTooSmall
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_evicted_total{instance="bad"}', values: 0+20x120}
      - {series: 'kcache_entries{instance="bad"}', values: 1000x120}
      - {series: 'kcache_evicted_total{instance="full"}', values: 0+15x120}
      - {series: 'kcache_entries{instance="full"}', values: 1000x120}
    promql_expr_test:
      - {expr: *firing, eval_time: 70m, exp_samples: []}
      - {expr: *firing, eval_time: 90m, exp_samples: [{labels: '{alertname="KcacheStoreTooSmall", instance="bad"}', value: 1}]}

  - name: KcacheManyErrors
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_errors_total{instance="bad"}', values: 0+6x60}
      - {series: 'kcache_declined_total{instance="bad"}', values: 0x60}
      - {series: 'kcache_hits_total{instance="bad"}', values: 0+30x60}
      - {series: 'kcache_misses_total{instance="bad"}', values: 0+30x60}
      - {series: 'kcache_joined_total{instance="bad"}', values: 0+30x60}
      - {series: 'kcache_errors_total{instance="busy"}', values: 0+4x60}
      - {series: 'kcache_declined_total{instance="busy"}', values: 0x60}
      - {series: 'kcache_hits_total{instance="busy"}', values: 0+30x60}
      - {series: 'kcache_misses_total{instance="busy"}', values: 0+30x60}
      - {series: 'kcache_joined_total{instance="busy"}', values: 0+30x60}
      - {series: 'kcache_errors_total{instance="idle"}', values: 0+0.5x60}
      - {series: 'kcache_declined_total{instance="idle"}', values: 0x60}
      - {series: 'kcache_hits_total{instance="idle"}', values: 0x60}
      - {series: 'kcache_misses_total{instance="idle"}', values: 0x60}
      - {series: 'kcache_joined_total{instance="idle"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="KcacheManyErrors", instance="bad"}', value: 1}]}

  - name: KcacheManyDeclines
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_declined_total{instance="bad"}', values: 0+25x60}
      - {series: 'kcache_errors_total{instance="bad"}', values: 0x60}
      - {series: 'kcache_hits_total{instance="bad"}', values: 0+30x60}
      - {series: 'kcache_misses_total{instance="bad"}', values: 0+30x60}
      - {series: 'kcache_joined_total{instance="bad"}', values: 0+30x60}
      - {series: 'kcache_declined_total{instance="busy"}', values: 0+20x60}
      - {series: 'kcache_errors_total{instance="busy"}', values: 0x60}
      - {series: 'kcache_hits_total{instance="busy"}', values: 0+30x60}
      - {series: 'kcache_misses_total{instance="busy"}', values: 0+30x60}
      - {series: 'kcache_joined_total{instance="busy"}', values: 0+30x60}
      - {series: 'kcache_declined_total{instance="idle"}', values: 0+0.5x60}
      - {series: 'kcache_errors_total{instance="idle"}', values: 0x60}
      - {series: 'kcache_hits_total{instance="idle"}', values: 0x60}
      - {series: 'kcache_misses_total{instance="idle"}', values: 0x60}
      - {series: 'kcache_joined_total{instance="idle"}', values: 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="KcacheManyDeclines", instance="bad"}', value: 1}]}

  - name: KcacheSlowHits
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_hit_latency_seconds_bucket{instance="bad", le="0.25"}', values: 0+980x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="bad", le="1"}', values: 0+1000x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+1000x60}
      - {series: 'kcache_hit_latency_seconds_count{instance="bad"}', values: 0+1000x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="good", le="0.25"}', values: 0+995x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="good", le="1"}', values: 0+1000x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x60}
      - {series: 'kcache_hit_latency_seconds_count{instance="good"}', values: 0+1000x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="idle", le="0.25"}', values: 0+0x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="idle", le="1"}', values: 0+5x60}
      - {series: 'kcache_hit_latency_seconds_bucket{instance="idle", le="+Inf"}', values: 0+5x60}
      - {series: 'kcache_hit_latency_seconds_count{instance="idle"}', values: 0+5x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="KcacheSlowHits", instance="bad"}', value: 1}]}

  - name: KcacheLongQueue
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_queue_wait_seconds_bucket{instance="bad", le="60"}', values: 0+85x60}
      - {series: 'kcache_queue_wait_seconds_bucket{instance="bad", le="600"}', values: 0+100x60}
      - {series: 'kcache_queue_wait_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x60}
      - {series: 'kcache_queue_wait_seconds_bucket{instance="good", le="60"}', values: 0+95x60}
      - {series: 'kcache_queue_wait_seconds_bucket{instance="good", le="600"}', values: 0+100x60}
      - {series: 'kcache_queue_wait_seconds_bucket{instance="good", le="+Inf"}', values: 0+100x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: []}
      - {expr: *firing, eval_time: 30m, exp_samples: [{labels: '{alertname="KcacheLongQueue", instance="bad"}', value: 1}]}

  - name: KcacheClusterDown
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_cluster_up{instance="bad"}', values: 0x10 1x10}
      - {series: 'kcache_cluster_up{instance="failover"}', values: 1 1 1 1 1 0 0 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="KcacheClusterDown", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: KcacheClusterRejects
    interval: 1m
    input_series:
      - *scraped
      - {series: 'kcache_cluster_rejected_total{instance="bad"}', values: 0x9 1x80}
      # This counter has an old count, which is then reset.
      - {series: 'kcache_cluster_rejected_total{instance="zeroed"}', values: 7x5 0x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="KcacheClusterRejects", instance="bad"}', value: 1}]}
      - {expr: *firing, eval_time: 75m, exp_samples: []}
