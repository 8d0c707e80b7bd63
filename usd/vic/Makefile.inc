libusd_internal_la_SOURCES += usd/vic/bar.c usd/vic/bar.h usd/vic/card.c usd/vic/descriptor.h \
	usd/vic/device.c usd/vic/device.h usd/vic/discover.c usd/vic/discover.h usd/vic/judge.c \
	usd/vic/mmio.h usd/vic/qp.c usd/vic/qp.h usd/vic/queue.c usd/vic/queue.h usd/vic/recv.c \
	usd/vic/ring.h usd/vic/send.c usd/vic/uverbs.c usd/vic/uverbs.h
