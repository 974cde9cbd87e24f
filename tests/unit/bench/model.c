/* SPDX-License-Identifier: BSD-3-Clause */
/* The performance model, against figures worked out by hand. */
#include "bench/model/model.h"

#include "unit.h"

static struct model model;
static struct model_samples samples;

static int model_reset(UNUSED void **state)
{
	model = (struct model){
		.ghz = 2, .link_gbps = 40, .cards = 2, .nic_mpps = 37, .nic_gbps = 50
	};
	samples.count = 0;
	return 0;
}

static void crypto_set(double fixed, double per_byte)
{
	for (size_t i = 0; i < ARRAY_SIZE(model.costs); i++) {
		model.costs[i].crypto_fixed = fixed;
		model.costs[i].crypto_per_byte = per_byte;
	}
}

static struct model_answer predict(enum model_direction direction, unsigned int size,
				   unsigned int cores)
{
	return model_predict(&model, (struct model_case){ direction, size, cores });
}

#define assert_answer(answer, rate, name)                       \
	do {                                                    \
		assert_float_equal((answer).mpps, rate, 0.005); \
		assert_string_equal((answer).bottleneck, name); \
	} while (0)

static void one_core_is_the_thesis_s_equation(UNUSED void **state)
{
	model.ghz = 2.2;
	crypto_set(967, 7.2);
	model_set_driver(&model, 142);
	assert_answer(predict(MODEL_SEAL, 64, 1), 1.40, "core");
	assert_float_equal(predict(MODEL_SEAL, 64, 1).beta, 1, 1e-6);
	assert_answer(predict(MODEL_DUPLEX, 64, 1), 0.70, "core");
}

static void rings_are_paid_between_stages_only(UNUSED void **state)
{
	crypto_set(500, 0);
	model_set_message(&model, 70);
	model_set_ring(&model, 20);
	assert_float_equal(predict(MODEL_SEAL, 64, 1).sync, 70, 1e-6);
	assert_float_equal(predict(MODEL_SEAL, 64, 2).sync, 70 + 20 * 2, 1e-6);
	assert_float_equal(predict(MODEL_SEAL, 64, 9).sync, 70 + 20 * 2, 1e-6);
}

static void the_busiest_core_sets_the_rate(UNUSED void **state)
{
	crypto_set(300, 1);
	model_set_driver(&model, 100);
	model_set_message(&model, 50);
	assert_answer(predict(MODEL_SEAL, 100, 2), 5, "workers");
	assert_answer(predict(MODEL_SEAL, 100, 3), 5, "workers");
	assert_answer(predict(MODEL_SEAL, 100, 5), 15, "workers");
	assert_answer(predict(MODEL_SEAL, 100, 16), 20, "rx");
	assert_float_equal(predict(MODEL_SEAL, 100, 16).beta, 5.5, 1e-6);
	model.costs[MODEL_OPEN].message[MODEL_TX].points[0].cycles = 350;
	assert_answer(predict(MODEL_OPEN, 100, 2), 4, "rx+tx");
	assert_answer(predict(MODEL_OPEN, 100, 16), 5, "tx");
	assert_answer(predict(MODEL_DUPLEX, 100, 16), 2000.0 / 450, "tx");
}

static void the_link_counts_the_tunnel_s_bytes(UNUSED void **state)
{
	crypto_set(1, 0);
	assert_answer(predict(MODEL_SEAL, 46, 1), 5000.0 / 146, "link");
	assert_answer(predict(MODEL_OPEN, 1420, 1), 3.29, "link");
	assert_answer(predict(MODEL_DUPLEX, 1420, 1), 3.29, "link");
	model.ipv6 = true;
	assert_answer(predict(MODEL_SEAL, 1420, 1), 5000.0 / 1538, "link");
}

static void a_card_limits_packets_and_bytes(UNUSED void **state)
{
	crypto_set(1, 0);
	model.cards = 1;
	assert_answer(predict(MODEL_DUPLEX, 46, 1), 18.5, "nic");
	assert_answer(predict(MODEL_DUPLEX, 1420, 1), 6250.0 / (1498 + 1438), "nic");
	model.link_gbps = 100;
	assert_answer(predict(MODEL_SEAL, 46, 1), 37, "nic");
	assert_answer(predict(MODEL_SEAL, 1420, 1), 6250.0 / 1498, "nic");
}

static void sizing_expect(double mpps, unsigned int most, unsigned int gateways, unsigned int cores)
{
	struct model_sizing sizing =
		model_size(&model, (struct model_case){ MODEL_SEAL, 100, most }, mpps);

	assert_int_equal(sizing.gateways, gateways);
	assert_int_equal(sizing.cores, cores);
}

static void sizing_takes_the_fewest_gateways_then_cores(UNUSED void **state)
{
	crypto_set(400, 0);
	model_set_message(&model, 100); /* 4 Mpps on one core, 5 a worker, and 20 through rx */
	sizing_expect(4, 64, 1, 1);
	sizing_expect(4.1, 64, 1, 2);
	sizing_expect(5.1, 64, 1, 4);
	sizing_expect(20, 64, 1, 6);
	sizing_expect(21, 64, 2, 5);
	sizing_expect(21, 4, 3, 4);
	model_set_ring(&model, 400); /* and now one core beats three */
	sizing_expect(8, 3, 2, 1);
}

static void a_curve_joins_its_points(UNUSED void **state)
{
	struct model_curve curve = { 3, { { 46, 100 }, { 112, 164 }, { 240, 196 } } };

	assert_float_equal(model_curve_at(&curve, 20), 100, 1e-6);
	assert_float_equal(model_curve_at(&curve, 49), 116, 1e-6); /* padded to 64 */
	assert_float_equal(model_curve_at(&curve, 176), 180, 1e-6);
	assert_float_equal(model_curve_at(&curve, 640), 296, 1e-6);
	curve.points[2].cycles = 10;
	assert_float_equal(model_curve_at(&curve, 9000), 10, 1e-6);
}

static void sizes_that_pad_alike_give_no_slope(UNUSED void **state)
{
	struct model_curve curve = { 3, { { 46, 100 }, { 1410, 300 }, { 1420, 305 } } };

	assert_float_equal(model_curve_at(&curve, 9000), 305, 1e-6);
}

/* A machine whose cipher takes 100 cycles and 2 a byte, and whose rings take 10, 60 and 20. */
static void samples_add(enum model_direction direction, unsigned int size, bool pipeline)
{
	samples.list[samples.count++] = (struct model_sample){
		.of = { direction, size, pipeline ? 2 : 1 },
		.ghz = 3,
		.own = { [MODEL_RX] = 30 + 10 * pipeline,
			 [MODEL_WORKER] = 100 + 2 * size + 60 * pipeline,
			 [MODEL_TX] = 5 + 20 * pipeline },
		.driver = { [MODEL_RX] = pipeline ? size / 2.0 : size / 4.0, [MODEL_TX] = 15 },
	};
}

static void the_fit_finds_the_costs_again(UNUSED void **state)
{
	static const unsigned int sizes[] = { 1024, 64, 256, 64 };

	for (size_t i = 0; i < 4 * ARRAY_SIZE(sizes); i++)
		samples_add(i & 1, sizes[i / 4], i & 2);
	assert_true(model_fit(&model, &samples));
	assert_float_equal(model.costs[MODEL_OPEN].crypto_fixed, 100, 1e-3);
	assert_float_equal(model.costs[MODEL_OPEN].crypto_per_byte, 2, 1e-6);
	assert_answer(predict(MODEL_SEAL, 400, 1), 3000.0 / (900 + 35 + 115), "core");
	assert_answer(predict(MODEL_SEAL, 400, 2), 3000.0 / 960, "workers");
	assert_float_equal(predict(MODEL_SEAL, 400, 2).sync, 35 + 90, 1e-3);
	assert_float_equal(predict(MODEL_SEAL, 400, 16).cpu_mpps, 3000.0 / 240, 1e-3);
}

static void the_fit_needs_two_sizes_each_way(UNUSED void **state)
{
	samples_add(MODEL_SEAL, 64, false);
	samples_add(MODEL_SEAL, 128, false);
	samples_add(MODEL_OPEN, 64, false);
	samples_add(MODEL_OPEN, 64, false);
	assert_false(model_fit(&model, &samples));
	samples_add(MODEL_OPEN, 128, false);
	assert_true(model_fit(&model, &samples));
	assert_float_equal(predict(MODEL_OPEN, 128, 2).driver, 47, 1e-3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(one_core_is_the_thesis_s_equation, model_reset),
		cmocka_unit_test_setup(rings_are_paid_between_stages_only, model_reset),
		cmocka_unit_test_setup(the_busiest_core_sets_the_rate, model_reset),
		cmocka_unit_test_setup(the_link_counts_the_tunnel_s_bytes, model_reset),
		cmocka_unit_test_setup(a_card_limits_packets_and_bytes, model_reset),
		cmocka_unit_test_setup(sizing_takes_the_fewest_gateways_then_cores, model_reset),
		cmocka_unit_test(a_curve_joins_its_points),
		cmocka_unit_test(sizes_that_pad_alike_give_no_slope),
		cmocka_unit_test_setup(the_fit_finds_the_costs_again, model_reset),
		cmocka_unit_test_setup(the_fit_needs_two_sizes_each_way, model_reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
