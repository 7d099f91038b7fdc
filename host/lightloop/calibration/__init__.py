"""Measuring a bench and holding its working point, from what the DAC sends and the ADC sees."""
