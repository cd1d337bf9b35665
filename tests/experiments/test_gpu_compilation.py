from gmh_jax.experiments.gpu_compilation import count_launches

HLO_TEXT = """
%body (x: f32[]) -> f32[] {
  %a = f32[] fusion(%x), kind=kLoop
  ROOT %b = f32[] custom-call(%a)
}

ENTRY %main (x: f32[]) -> f32[] {
  %c = f32[] while(%x), condition=%test, body=%body, backend_config={"known_trip_count":{"n":"5"}}
  %d = f32[] while(%c), condition=%test, body=%body
  %e = f32[] bitcast(%d)
  ROOT %f = f32[] conditional(%e)
}
"""


def test_count_launches_multiplies_only_known_trip_counts():
    assert count_launches(HLO_TEXT) == {"kernels": 5 * 2 + 2, "data_dependent_loops": 1, "conditionals": 1}
