libusnic_internal_la_SOURCES += \
	usnic/core/unsupported.c usnic/core/unsupported.h
