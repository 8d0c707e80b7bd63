libusnic_internal_la_SOURCES += usnic/info/api.h usnic/info/info.h
