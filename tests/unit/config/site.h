/* SPDX-License-Identifier: BSD-3-Clause */
/* A scratch directory of configuration files, which is each test's current directory. */
#pragma once

#include "moonlane/config/config.h"
#include "unit.h"

/* Alice's and Bob's keys of RFC 7748, section 6.1, and two more. */
#define PRIVATE "dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo="
#define OWN_PUBLIC "hSDwCYkwp1R0i33ctD73Wg2/Og0mOBr066SpjqqbTmo="
#define PUBLIC_1 "3p7bfXt9wbTTW2HC7OQ1Nz+DQ8hbeGdNrfx+FG+IK08="
#define PUBLIC_2 "AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgI="
#define PRESHARED "XasIfmJKikt54X+Lg4AO5m87sSkmGLb9HC+LJ/+I4Os="

#define MAIN "moonlane.conf"
#define WG0 "tunnels/wg0.conf"
#define WG1 "tunnels/wg1.conf"

#define PORT "[Port]\nName = wan0\nRole = wan\nDevice = eth0\n" /* 4 lines */
#define INTERFACE "[Interface]\nPrivateKey = " PRIVATE "\n"	/* 2 lines */
#define PEER_1 "[Peer]\nPublicKey = " PUBLIC_1 "\n"		/* 2 lines */
#define PEER_2 "[Peer]\nPublicKey = " PUBLIC_2 "\n"

/* It starts with PORT in MAIN, INTERFACE in WG0, and an empty tunnels/wg0.d. */
#define SITE_TEST(test) cmocka_unit_test_setup_teardown(test, site_setup, site_teardown)
int site_setup(void **state);
int site_teardown(void **state);

/* For the owner alone. */
FILE *site_create(const char *path);
__attribute__((format(printf, 2, 3))) void site_write(const char *path, const char *format, ...);

/* The result lasts until the next load. */
const struct config *site_load(enum config_scope scope);
/* Of the last load, with paths made relative. */
const char *site_report(void);

/* Each loads MAIN. The report must be empty, or one line that matches the fnmatch(3) pattern. */
const struct config *site_accepts(void);
const struct config *site_warns(const char *pattern);
void site_refuses(const char *pattern);

void assert_prefixes(const struct prefix_list *list, const char *expected);
