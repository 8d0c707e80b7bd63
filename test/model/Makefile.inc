noinst_PROGRAMS += test/model/vic-model
test_model_vic_model_SOURCES = test/model/bar.c test/model/completion.c test/model/context.c \
	test/model/frame.c test/model/inject.c test/model/link.c test/model/main.c \
	test/model/memory.c test/model/model.h test/model/options.c test/model/protocol.c \
	test/model/protocol.h test/model/qp.c test/model/queue.c test/model/receive.c \
	test/model/report.c test/model/send.c test/model/server.c test/model/sysfs.c \
	test/model/verbs.c test/model/wire.c
EXTRA_test_model_vic_model_DEPENDENCIES = test/model/vic-model-shim.so

# Loaded into every program under the model, so it must not take sanitizers from CFLAGS.
model_shim_sources = $(srcdir)/test/model/shim.c $(srcdir)/test/model/protocol.c
test/model/vic-model-shim.so: $(model_shim_sources) $(srcdir)/test/model/protocol.h
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(CC) -D_GNU_SOURCE -I$(srcdir) $(AM_CFLAGS) -O2 -g \
		-fPIC -fvisibility=hidden -shared -o $@ $(model_shim_sources) -ldl
CLEANFILES += test/model/vic-model-shim.so

check_PROGRAMS += test/model/behaviour test/model/counted-calls test/model/mistake \
	test/model/ping-pong
model_hosts = test/model/hosts.c test/model/hosts.h
model_toy = test/model/toy.c test/model/toy.h $(model_hosts)
model_endpoint = test/model/endpoint.c test/model/endpoint.h $(model_hosts)
test_model_behaviour_SOURCES = test/model/behaviour.c $(model_toy)
test_model_behaviour_LDADD = $(CMOCKA_LIBS)
test_model_mistake_SOURCES = test/model/mistake.c $(model_toy)
test_model_ping_pong_SOURCES = test/model/ping-pong.c $(model_endpoint)
test_model_ping_pong_LDADD = $(FABRIC_LIBS)
test_model_counted_calls_SOURCES = test/model/counted-calls.c $(model_endpoint)
test_model_counted_calls_LDADD = $(FABRIC_LIBS)

model_tests = test/model/behaviour.sh test/model/builtin-provider.sh test/model/rules.sh
TESTS += $(model_tests)
EXTRA_DIST += $(model_tests) docs/vic-model.md scripts/vic-model test/model/count-instructions \
	test/model/shim.c
