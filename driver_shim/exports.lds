{ global: berth_get_driver_api; local: *; };
