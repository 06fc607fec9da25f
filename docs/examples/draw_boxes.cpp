// Draws the objects of an image with OpenCV:  draw_boxes CFG WEIGHTS NAMES IMAGE OUTPUT
#include <duskdet.hpp>
#include <iostream>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

int main(int argc, char** argv) try {
  if (argc != 6) throw std::invalid_argument("usage: draw_boxes CFG WEIGHTS NAMES IMAGE OUTPUT");
  const duskdet::Detector detector(argv[1], argv[2], argv[3]);
  const std::vector<std::string> names = detector.names();

  cv::Mat picture = cv::imread(argv[4]);
  const duskdet::Image image{picture.data,       static_cast<std::ptrdiff_t>(picture.step),
                             picture.cols,       picture.rows,
                             picture.channels(), DUSKDET_HOST_MEMORY};
  const cv::Scalar green(0, 255, 0);
  for (const duskdet::Box& box : detector.detect(image)) {
    const cv::Point2f corner(box.left, box.top);
    cv::rectangle(picture, corner, cv::Point2f(box.right, box.bottom), green, 2);
    cv::putText(picture, names[box.class_id], corner, cv::FONT_HERSHEY_SIMPLEX, 0.6, green, 2);
    std::cout << names[box.class_id] << ' ' << box.score << '\n';
  }
  return cv::imwrite(argv[5], picture) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
